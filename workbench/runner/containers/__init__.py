"""Runs a task in the host's Apptainer, Podman or Docker."""
