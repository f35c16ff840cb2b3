"""Groups of `Client`'s methods."""
