"""Hosts with their holders and load, as table rows, as a grid and in detail."""
