"""`.workbench.yaml`, in which a project states the options that its jobs share."""

import os
import stat

from workbench.formats.text.located_values import Node
from workbench.formats.text.sanitize import plain
from workbench.model.errors import InputError

FILE_NAME = ".workbench.yaml"


def find_defaults() -> Node | None:
    """In this folder, or above it up to the repository's root. Outside a repository, only in this folder."""
    try:
        places = [os.getcwd()]
    except FileNotFoundError:
        return None
    while not os.path.lexists(f"{places[-1]}/.git"):
        if places[-1] == "/":
            del places[1:]
            break
        places.append(os.path.dirname(places[-1]))
    paths = (os.path.join(place, FILE_NAME) for place in places)
    if (path := next(filter(os.path.lexists, paths), None)) is None:
        return None
    from workbench.formats.text.yaml import load_yaml

    # It can name commands to run, so one that a stranger has left in a folder such as /tmp must not count.
    if os.stat(os.path.dirname(path)).st_mode & stat.S_IWOTH and os.lstat(path).st_uid not in (0, os.getuid()):
        raise InputError(f"{plain(path)} is another user's, in a folder that all may write. Add --no-defaults.")
    root = load_yaml(path)
    if "command" in root.mapping():
        raise root.mapping()["command"].error("a project's defaults hold no command. Put that in a job file.")
    return root
