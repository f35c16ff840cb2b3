"""The files and the command that run an executor's calls on a host."""

import importlib.util
import io
import marshal
import os
import sys
import zipfile
from collections.abc import Sequence
from functools import cache
from importlib.resources import files
from pathlib import Path

import cloudpickle

FOLDER = ".workbench-calls"
OUTCOME = f"{FOLDER}/outcome"
_START = f'[ -x "$0" ] && p=$0 || p=$1; shift; exec "$p" "$WORKBENCH_SANDBOX/{FOLDER}/worker.zip" "$@"'
_UNCHECKED = (1).to_bytes(4, "little") + bytes(8)
"""In a .pyc file's header: it is valid whatever its source says."""


def command(python: str | None, *, shared_disk: bool, has_environment: bool, has_files: bool) -> list[str]:
    """With no environment of the job's own, this very Python is best, and else any of its version."""
    is_free = python is None and not has_environment
    ours = sys.executable if is_free and shared_disk else ""
    home = os.getcwd() if shared_disk and not has_files else ""
    return ["sh", "-c", _START, ours, python or "python3", version(), home, *["search"] * is_free]


def version() -> str:
    return ".".join(map(str, sys.version_info[:2]))


def write(folder: str, calls: Sequence[tuple[bytes, bytes]]) -> None:
    """Each call is a pickled function and its pickled arguments. A function is written once."""
    functions = {function: at for at, function in enumerate(dict.fromkeys(function for function, _ in calls))}
    listed = list(functions), [(functions[function], arguments) for function, arguments in calls]
    Path(folder, "calls").write_bytes(marshal.dumps(listed))
    Path(folder, "worker.zip").write_bytes(_worker())
    with zipfile.ZipFile(Path(folder, "worker.zip"), "a") as archive:
        for name, path in sorted(_own_modules().items()):
            archive.writestr(zipfile.ZipInfo(name), path.read_bytes())


@cache
def _worker() -> bytes:
    """cloudpickle goes compiled too, since nothing is cached for an archive and each call would compile it."""
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as archive:
        archive.writestr(zipfile.ZipInfo("__main__.py"), files(__package__).joinpath("worker.py").read_bytes())
        for path in sorted(Path(cloudpickle.__file__).parent.glob("*.py")):
            name, source = f"cloudpickle/{path.name}", path.read_bytes()
            code = marshal.dumps(compile(source, name, "exec", dont_inherit=True))
            archive.writestr(zipfile.ZipInfo(name), source)
            archive.writestr(zipfile.ZipInfo(f"{name}c"), importlib.util.MAGIC_NUMBER + _UNCHECKED + code)
    return data.getvalue()


def _own_modules() -> dict[str, Path]:
    """The source of the modules and packages that were imported from beside the script, or from this folder."""
    script = getattr(sys.modules.get("__main__"), "__file__", None)
    roots = {os.getcwd(), *([os.path.dirname(os.path.abspath(script))] if script else [])}
    found = {}
    for name, module in list(sys.modules.items()):
        spec = getattr(module, "__dict__", {}).get("__spec__")
        origin = getattr(spec, "origin", None) or ""
        if not origin.endswith(".py") or name.partition(".")[0] in ("__main__", "__mp_main__", "cloudpickle"):
            continue
        stem = name.replace(".", "/")
        for root in roots:
            if origin == f"{root}/{stem}.py" and os.path.isfile(origin):
                found[f"{stem}.py"] = Path(origin)
            elif origin == f"{root}/{stem}/__init__.py":
                found |= {str(path.relative_to(root)): path for path in Path(root, stem).glob("*.py")}
    folders = {f"{parent}/" for name in found for parent in Path(name).parents[:-1]}
    return found | dict.fromkeys(folders, Path(os.devnull))  # A package with no __init__.py is found by its entry.
