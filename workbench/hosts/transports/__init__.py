"""A byte stream to a Python on a host."""
