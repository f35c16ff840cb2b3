"""conda's environment.yml. What it lists for pip is installed by uv, as any requirements are."""

import json
import os
import re

from workbench.formats.deps.needs import Needs, expand
from workbench.formats.deps.requirements import read_requirements
from workbench.formats.text.located_values import Node
from workbench.formats.text.yaml import load_yaml


def read_conda(path: str, needs: Needs) -> None:
    root = load_yaml(path)
    keys = root.fields(("name", "prefix", "channels", "dependencies", "variables", "platforms", "category"))
    if "dependencies" not in keys:
        raise root.error("a conda environment needs `dependencies`, such as [python=3.12, numpy].")
    packages, for_pip = [], []
    for entry in keys["dependencies"].one_or_more():
        if not isinstance(entry.value, dict):
            packages.append(needs.without_logins(entry.word()))
        elif listed := entry.fields(("pip",)).get("pip"):
            for_pip += [(f"{path}, line {each.line}", each.word().strip()) for each in listed.one_or_more()]
    if for_pip:
        read_requirements(for_pip, os.path.dirname(path), needs)
        packages += [] if any(re.match(r"(.*::)?python\b(?!-)", each) for each in packages) else ["python"]
    written: dict[str, object] = {"dependencies": packages}
    if "channels" in keys:
        written["channels"] = [_channel(each, needs) for each in keys["channels"].one_or_more()]
    if "variables" in keys:
        written["variables"] = {name: each.text() for name, each in keys["variables"].mapping().items()}
    needs.texts["environment.yml"] = json.dumps(written)


def _channel(node: Node, needs: Needs) -> str:
    if re.search(r"://.*/t/[^/]+/", node.word()):
        raise node.error("this URL holds a token, which would be stored. Leave it out, and log in on the hosts.")
    return needs.without_logins(expand(node.word()))
