"""The controller's operations, one file for each group. Importing this package registers them."""

from workbench.controller.calls import (
    clearing,
    cluster,
    dead_hosts,
    files,
    jobs,
    launching,
    leases,
    looking,
    modify,
    outputs,
    policy,
    services,
    shells,
    subscribing,
    usage,
    watching,
)

__all__ = [
    "clearing",
    "cluster",
    "dead_hosts",
    "files",
    "jobs",
    "launching",
    "leases",
    "looking",
    "modify",
    "outputs",
    "policy",
    "services",
    "shells",
    "subscribing",
    "usage",
    "watching",
]
