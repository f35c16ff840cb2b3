"""What the simulator reads."""
