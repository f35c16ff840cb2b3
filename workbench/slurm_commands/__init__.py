"""Slurm's commands, as views on the controller's calls. They run in the client, or for a job in the controller."""
