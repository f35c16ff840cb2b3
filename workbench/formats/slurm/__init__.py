"""Slurm's batch scripts, options and `job_desc`."""
