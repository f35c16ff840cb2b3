"""Content, sandboxes, checkpoints and results on the disk of a host."""
