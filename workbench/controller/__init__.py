"""Feeds events to the core, stores the changes, carries out the effects and serves clients."""
