"""The runner's roles on a Slurm cluster."""
