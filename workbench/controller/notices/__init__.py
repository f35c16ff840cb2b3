"""Turn events into notices, and send them through Apprise."""
