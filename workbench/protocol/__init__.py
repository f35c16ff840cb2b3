"""All that crosses the controller's socket, and where that socket is."""
