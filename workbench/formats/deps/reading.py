"""From the file that `--deps` names to what its environment needs."""

import os
import re

from workbench.formats.deps import pyproject, requirements
from workbench.formats.deps.needs import Needs
from workbench.formats.text.sanitize import plain, quoted
from workbench.formats.text.textfile import read_text
from workbench.model.errors import InputError


def read_needs(source: str) -> Needs:
    needs = Needs()
    path = _file_in(os.path.realpath(source)) if os.path.isdir(source) else source
    folder, name = os.path.split(path)
    try:
        if name == "uv.lock" or (name == "pyproject.toml" and _has_lock(folder)):
            pyproject.read_lock(folder, needs)
        elif name == "pyproject.toml":
            pyproject.read_project(folder, needs)
        elif name.lower().endswith((".txt", ".in", ".pip")):
            requirements.read_requirements(requirements.lines_of(path), folder, needs)
        elif name.lower().endswith((".yml", ".yaml")):
            from workbench.formats.deps.conda import read_conda

            read_conda(path, needs)
            return needs
        elif name.lower().endswith(".py") or read_text(path).startswith("#!"):
            pyproject.read_script(path, needs)
        else:
            raise InputError(f"--deps cannot read {plain(path)}. It reads {_KINDS}.")
    except (TypeError, AttributeError, KeyError, IndexError, ValueError, RecursionError):
        raise InputError(
            f"{plain(path)} has a key that is missing or of the wrong type. `uv lock` says which."
        ) from None
    _choose_python(path, needs)
    return needs


_KINDS = "uv.lock, pyproject.toml, requirements.txt, environment.yml and a script with inline metadata"


def _has_lock(folder: str) -> bool:
    return os.path.isfile(f"{pyproject.workspace_root(folder)}/uv.lock")


def _file_in(folder: str) -> str:
    """A pyproject.toml that only sets up other tools gives way to a file that lists packages."""
    project = f"{folder}/pyproject.toml"
    table = pyproject.load_toml(project) if os.path.isfile(project) else {}
    if table and (_has_lock(folder) or pyproject.at(table, "project.dependencies") or "dependency-groups" in table):
        return project
    for name in ("environment.yml", "environment.yaml", "requirements.txt", "pyproject.toml"):
        if os.path.isfile(f"{folder}/{name}"):
            return f"{folder}/{name}"
    raise InputError(f"{plain(folder)} holds no file that --deps reads. Those are {_KINDS}.")


def _choose_python(path: str, needs: Needs) -> None:
    folder = os.path.dirname(path)
    pins = (f"{place}/.python-version" for place in (folder, pyproject.workspace_root(folder)))
    if pin := next(filter(os.path.isfile, pins), ""):
        needs.python = next(iter(re.sub(r"#.*", "", read_text(pin)).split()), "")
    elif needs.requires_python == "" or "uv.lock" in needs.texts:
        return
    from packaging.specifiers import SpecifierSet

    try:
        allowed = SpecifierSet(needs.requires_python)
    except (ValueError, TypeError, AttributeError):
        shown = quoted(str(needs.requires_python))
        raise InputError(f'{plain(path)}: requires-python is {shown}. Write it like ">=3.11".') from None
    if not re.fullmatch(r"(?a)(?:[a-z]+[@-]?)?\d+\.\d[\w.+-]*|\d+", needs.python) or len(needs.python) > 100:
        if needs.python:
            needs.notes.append(f"{plain(pin)} names {quoted(needs.python)}, which is no version, so it is passed over.")
        needs.python = ""
    elif re.fullmatch(r"\d+\.\d+(\.\d+)?", version := needs.python):
        exact = [version] if version.count(".") == 2 else [f"{version}.{patch}" for patch in range(30)]
        if not any(each in allowed for each in exact):
            if not path.endswith((".toml", ".lock")):  # A script's own word counts, as for uv.
                needs.python = ""
                return
            raise InputError(f"{plain(pin)} asks for Python {version}, but the project requires {allowed}. Change one.")
