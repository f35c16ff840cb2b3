"""What is taken on which host, over time."""
