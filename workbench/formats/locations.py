"""Where the user's cluster file, settings, state and caches are."""

import os

from workbench.model.errors import InputError


def cluster_path(path: str | None) -> str:
    """Where the cluster file is looked for, whether or not it exists."""
    if path == "":
        raise InputError("The path of the cluster file is empty.")
    return os.path.abspath(os.path.expanduser(path or os.environ.get("WORKBENCH_CLUSTER") or default_path()))


def default_path() -> str:
    return os.path.join(config_home(), "workbench", "cluster.yaml")


def config_home() -> str:
    return _base_folder("XDG_CONFIG_HOME", "~/.config")


def state_home() -> str:
    return _base_folder("XDG_STATE_HOME", "~/.local/state")


def cache_folder() -> str:
    return os.path.join(_base_folder("XDG_CACHE_HOME", "~/.cache"), "workbench")


def _base_folder(variable: str, fallback: str) -> str:
    folder = os.environ.get(variable, "")
    return folder if os.path.isabs(folder) else os.path.abspath(os.path.expanduser(fallback))
