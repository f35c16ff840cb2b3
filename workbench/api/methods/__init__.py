"""Groups of `Client`'s methods that need only the connection."""
