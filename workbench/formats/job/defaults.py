"""`.workbench.yaml`, in which a project states the options that its jobs share."""

import os

from workbench.formats.text.located_values import Node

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

    root = load_yaml(path)
    if "command" in root.mapping():
        raise root.mapping()["command"].error("a project's defaults hold no command. Put that in a job file.")
    return root
