"""Batch scripts and their `srun`."""
