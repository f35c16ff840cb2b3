"""Marathon's app definitions."""
