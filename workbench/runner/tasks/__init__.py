"""The supervisor, and the attempt that it runs."""
