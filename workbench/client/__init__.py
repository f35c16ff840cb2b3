"""`Client`, which is the only way into the controller."""
