"""Lists the user's own projects in an environment, with their scripts, but with none of their source."""

from __future__ import annotations

import glob
import os
import re
import shlex

from .recipe import Project

_IMPORTS = "import os, sys; sys.path += filter(None, os.environ.get('WORKBENCH_IMPORT_PATH', '').split(':'))\n"
# Both a shell script and a Python one, since a first line cannot hold a long path or one with a space.
_LAUNCHER = "#!/bin/sh\n'''exec' {python} \"$0\" \"$@\"\n' '''\n"
_SCRIPT = """import sys
from {module} import {root}
if __name__ == "__main__":
    sys.exit({function}())
"""


def site_packages(prefix: str) -> str | None:
    return max(glob.glob(f"{glob.escape(prefix)}/lib/*/site-packages"), key=len, default=None)


def launcher(prefix: str) -> str:
    return _LAUNCHER.format(python=shlex.quote(f"{prefix}/bin/python"))


def register(projects: list[Project], prefix: str) -> None:
    site = site_packages(prefix)
    if site is None:
        return
    _write(f"{site}/workbench-projects.pth", _IMPORTS)
    for project in projects:
        name, version, groups = project["name"], project["version"], project["entry_points"]
        info = f"{site}/{re.sub(r'[^A-Za-z0-9]+', '_', name).lower()}-{re.sub(r'[/-]', '_', version)}.dist-info"
        os.makedirs(info, exist_ok=True)
        _write(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")
        _write(f"{info}/RECORD", "")
        lines = [line for group, each in groups.items() for line in (f"[{group}]", *map(" = ".join, each.items()))]
        _write(f"{info}/entry_points.txt", "\n".join(lines) + "\n")
        for script, target in {**groups.get("gui_scripts", {}), **groups.get("console_scripts", {})}.items():
            module, _, function = (part.strip() for part in target.partition("[")[0].partition(":"))
            path = f"{prefix}/bin/{os.path.basename(script)}"
            _write(
                path, launcher(prefix) + _SCRIPT.format(module=module, root=function.split(".")[0], function=function)
            )
            os.chmod(path, 0o755)


def _write(path: str, text: str) -> None:
    if os.path.lexists(path):  # It may be a link into uv's cache.
        os.unlink(path)
    with open(path, "w", encoding="utf-8") as file:
        file.write(text)
