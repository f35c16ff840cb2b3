"""A handler for each call, in a file for each noun. `registry.py` is their table."""
