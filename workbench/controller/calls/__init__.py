"""The controller's operations, one file for each group. Importing this package registers them."""

from workbench.controller.calls import cluster, files, jobs, leases, looking, modify, policy, watching

__all__ = ["cluster", "files", "jobs", "leases", "looking", "modify", "policy", "watching"]
