"""Which container runtimes this account can use here. None of them is started to find out."""

from __future__ import annotations

import os
import re
import shutil
from contextlib import suppress
from typing import Mapping

from ..processes import user_name

RUNTIMES = ("apptainer", "podman", "docker")


def program_of(runtime: str, env: Mapping[str, str]) -> str | None:
    names = ("apptainer", "singularity") if runtime == "apptainer" else (runtime,)
    return next(filter(None, (shutil.which(name, path=env.get("PATH", os.defpath)) for name in names)), None)


def attributes(env: Mapping[str, str]) -> dict[str, str]:
    usable = [each for each in RUNTIMES if program_of(each, env) and not obstacle(each, env)]
    return {"container": ",".join(usable)} if usable else {}


def obstacle(runtime: str, env: Mapping[str, str]) -> str | None:
    """Why one that is installed cannot be used."""
    if runtime == "docker" and docker_socket(env) is None:
        return "this account cannot reach its daemon on this host"
    if runtime == "podman" and os.getuid() and not (shutil.which("newuidmap") and _has_subordinate_ids()):
        return "without root it needs `newuidmap` and a line for this account in /etc/subuid"
    return None


def obstacles(env: Mapping[str, str]) -> dict[str, str]:
    return {each: why for each in RUNTIMES if program_of(each, env) and (why := obstacle(each, env))}


def docker_socket(env: Mapping[str, str]) -> str | None:
    stated = env.get("DOCKER_HOST", "")
    usual = ["/var/run/docker.sock", f"/run/user/{os.getuid()}/docker.sock"]
    places = [stated[len("unix://") :]] if stated.startswith("unix://") else [] if stated else usual
    return next((path for path in places if os.access(path, os.W_OK)), None)


def _has_subordinate_ids() -> bool:
    own = rf"(?m)^({re.escape(user_name(os.getuid()))}|{os.getuid()}):"
    for path, pattern in (("/etc/subuid", own), ("/etc/nsswitch.conf", r"(?m)^subid:.*\bsss")):
        with suppress(OSError), open(path, errors="replace") as file:
            if re.search(pattern, file.read()):
                return True
    return False
