"""The SINGA launcher."""
