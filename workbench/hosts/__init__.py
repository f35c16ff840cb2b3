"""Reaches a host and speaks to its runner."""
