"""The core's records as clients see them."""
