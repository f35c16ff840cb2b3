"""The socket and its limits."""
