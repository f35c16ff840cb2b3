"""The host's end of streams: terminals, commands inside a task, and ports."""
