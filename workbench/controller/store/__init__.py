"""All that is on the controller's disk."""
