"""How uv is told to install a recipe: on a host, or on the client for a host that has no route to an index."""

from __future__ import annotations

import glob
import json
import os
import tempfile
from contextlib import contextmanager, suppress
from typing import Iterator, Mapping
from urllib.parse import quote

from . import indexes
from .recipe import Recipe

LOGINS = "WORKBENCH_INDEX_LOGINS"
"""The secret that holds, as JSON, the `servers` with their users and passwords, and more `variables` for uv."""

_REPLACED = ("UV_INDEX_URL", "UV_EXTRA_INDEX_URL", "UV_DEFAULT_INDEX", "UV_INDEX", "UV_FIND_LINKS", "UV_INSECURE_HOST")
_MISLEADING = ("VIRTUAL_ENV", "CONDA_PREFIX", "PYTHONPATH", "PYTHONHOME", "UV_PYTHON", "UV_SYSTEM_PYTHON", "UV_PROJECT")


def passwords(logins: str) -> list[str]:
    given = json.loads(logins or "{}")
    found = [password or user for user, password in given.get("servers", {}).values()]
    found += [value for name, value in given.get("variables", {}).items() if not name.endswith("_USERNAME")]
    return [*found, *(quote(each, safe="") for each in found)]


@contextmanager
def environment(recipe: Recipe, inputs: str, base: Mapping[str, str], logins: str) -> Iterator[dict[str, str]]:
    """Passwords reach uv through a file that has no name."""
    chosen = indexes.combined(recipe["project_indexes"], indexes.configured(base), recipe["user_indexes"])
    given = json.loads(logins or "{}")
    servers: dict[str, list[str]] = given.get("servers", {})

    def is_here(url: str) -> bool:
        return os.path.exists(indexes.local_path(url) or "/")

    env = {name: value for name, value in base.items() if name not in _REPLACED + _MISLEADING}
    settings = {
        "UV_DEFAULT_INDEX": chosen["default"] if is_here(chosen["default"]) else "",
        "UV_INDEX": " ".join(filter(is_here, chosen["extra"])),
        "UV_FIND_LINKS": ",".join(filter(is_here, [f"{inputs}/links", *chosen["links"]])),
        "UV_INSECURE_HOST": " ".join(chosen["trusted"]),
        "UV_INDEX_STRATEGY": "unsafe-best-match" * chosen["best_match"],
        "WORKBENCH_NO_INDEX": "1" * chosen["none"],
    }
    if chosen["default"] == "-":  # The project's file names its own.
        del settings["UV_DEFAULT_INDEX"]
    env = {**indexes.certificates(base), **{name: value for name, value in settings.items() if value}, **env}
    env.update(given.get("variables", {}), NO_COLOR="1", GIT_TERMINAL_PROMPT="0")
    has_memfd = hasattr(os, "memfd_create")
    with open(os.memfd_create("logins"), "w") if has_memfd else tempfile.NamedTemporaryFile("w") as netrc:
        if servers:
            for number, (server, (user, password)) in enumerate(servers.items()):
                netrc.write(f"machine {server} login {_quoted(user)} password {_quoted(password)}\n")
                env[f"GIT_CONFIG_KEY_{number}"] = (
                    f"url.https://{quote(user, safe='')}:{quote(password, safe='')}@{server}/.insteadOf"
                )
                env[f"GIT_CONFIG_VALUE_{number}"], env["GIT_CONFIG_COUNT"] = f"https://{server}/", str(number + 1)
            with suppress(OSError), open(base.get("NETRC") or f"{base.get('HOME')}/.netrc") as own:
                netrc.write(own.read())
            netrc.flush()
            env["NETRC"] = f"/proc/{os.getpid()}/fd/{netrc.fileno()}" if has_memfd else netrc.name
        yield env


def _quoted(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'


def installs(inputs: str, env: Mapping[str, str], target: list[str]) -> list[list[str]]:
    """uv's arguments for each step, to be run in `inputs`. `target` says which Python they install for."""
    there = set(os.listdir(inputs))
    install = ["pip", "install", *target, *(["--no-index"] if env.get("WORKBENCH_NO_INDEX") else [])]
    wheels = sorted(glob.glob(f"{glob.escape(inputs)}/wheels/*/*"))
    if "uv.lock" in there:
        export = ["export", "--frozen", "--no-emit-local", "--quiet", "--format", "pylock.toml", "-o", "pylock.toml"]
        steps = [export, [*install, "--preview-features", "pylock", "-r", "pylock.toml"]]
        return steps + ([[*install, "--no-deps", *wheels]] if wheels else [])
    wanted = [word for name in ("pyproject.toml", "requirements.txt") if name in there for word in ("-r", name)]
    wanted += ["-c", "constraints.txt"] if "constraints.txt" in there else []
    return [[*install, *wanted, *wheels]] if wanted else []
