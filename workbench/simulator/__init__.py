"""Feed the scheduler's core from a trace, on a virtual clock."""
