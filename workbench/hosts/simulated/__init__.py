"""Hosts that run nothing."""
