"""What `deps` and `image` name."""

import os

from workbench.formats.text.located_values import Node
from workbench.formats.text.sanitize import plain
from workbench.model.request import Deps


def read_deps(node: Node) -> Deps:
    if not os.path.exists(path := node.path()):
        raise node.error(f"{plain(path)}: no such file or folder. Name a project's folder or its requirements file.")
    return Deps(os.path.join(os.path.realpath(os.path.dirname(path)), os.path.basename(path)))
