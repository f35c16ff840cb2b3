"""Reaching the controller, here or through `--connect`."""
