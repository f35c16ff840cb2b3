"""A host with no route to an index: how it finds that out, and how it takes in the packages that the client got."""

from __future__ import annotations

import glob
import os
import re
import socket
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Mapping
from urllib.parse import urlsplit

from . import indexes, projects
from .recipe import Routes

SCRIPT_MARK = b"#!python\n"
"""The first line of the scripts that the client sends."""

_ANSWER_S = 3.0


def platform() -> str:
    libc = "musl"
    with suppress(ValueError, OSError):
        libc = os.confstr("CS_GNU_LIBC_VERSION") or libc
    return f"{os.uname().machine} {libc}"


def platform_if_offline(routes: Routes, usual_index: str, env: Mapping[str, str], for_another: bool) -> list[str]:
    """The platform and the version of each Python, or nothing if every place that is needed answers.

    What is asked `for_another` account must tell nothing of this one's private folders.
    """
    chosen = indexes.combined(routes["project_indexes"], indexes.configured(env), routes["user_indexes"])
    needed = [] if routes["is_locked"] else [*chosen["links"], *([] if chosen["none"] else chosen["extra"])]
    if not (routes["is_locked"] or chosen["none"] or chosen["default"] == "-"):
        needed.append(chosen["default"] or usual_index)
    env = {**indexes.certificates(env), **env}
    if env.get("UV_OFFLINE", "").lower() not in ("1", "true", "yes", "on"):
        with ThreadPoolExecutor(8) as pool:
            if all(pool.map(lambda url: _answers(url, env, for_another), [*needed, *routes["locked_urls"]])):
                return []
    return [platform(), *pythons(env)]


def _is_open_to_all(path: str) -> bool:
    """By the way as it is written, and by the one that its links lead."""
    written = Path(path).absolute()
    try:
        return all(each.stat().st_mode & stat.S_IXOTH for each in (*written.parents, *written.resolve().parents))
    except (OSError, RuntimeError, ValueError):
        return False


def _answers(url: str, env: Mapping[str, str], for_another: bool) -> bool:
    """Only a connection is made. Where a proxy is set, that is taken to lead there."""
    if (path := indexes.local_path(url)) is not None:
        return not path or (os.path.exists(path) and (not for_another or _is_open_to_all(path)))
    with suppress(OSError, ValueError):
        place = urlsplit(re.sub(r"\A[\w.-]+=", "", url))
        names = (f"{place.scheme}_proxy", f"{place.scheme.upper()}_PROXY", "all_proxy", "ALL_PROXY")
        if not any(map(env.get, names)):
            socket.create_connection(
                (place.hostname, place.port or (443 if place.scheme == "https" else 80)), _ANSWER_S
            ).close()
        return True
    return False


def pythons(env: Mapping[str, str]) -> dict[str, str]:
    """The path of each, by its version. The one that runs Workbench comes first."""
    folders = [glob.escape(each) for each in env.get("PATH", os.defpath).split(":") if each]
    folders.append(f"{glob.escape(env.get('HOME', ''))}/.local/share/uv/python/*/bin")
    paths = (path for each in folders for path in sorted(glob.glob(f"{each}/python3*"), reverse=True))
    found = {".".join(map(str, sys.version_info[:3])): sys.executable}
    for path in dict.fromkeys(os.path.realpath(path) for path in paths if re.search(r"/python3(\.\d+)?\Z", path)):
        with suppress(OSError, subprocess.SubprocessError):
            said = subprocess.run(
                [path, "-V"], stdin=subprocess.DEVNULL, capture_output=True, env=env, timeout=_ANSWER_S
            )
            if version := re.fullmatch(r"Python (\d+\.\d+\.\d+)\s*", said.stdout.decode(errors="replace")):
                found.setdefault(version[1], path)
    return found


def adopt_scripts(prefix: str) -> None:
    for path in glob.glob(f"{glob.escape(prefix)}/bin/*"):
        if os.path.isfile(path) and not os.path.islink(path):
            with open(path, "r+b") as file:
                if file.read(len(SCRIPT_MARK)) == SCRIPT_MARK:
                    rest = file.read()
                    file.seek(0)
                    file.write(os.fsencode(projects.launcher(prefix)) + rest)
