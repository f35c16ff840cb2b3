"""Jobs and tasks, from admission to their end."""
