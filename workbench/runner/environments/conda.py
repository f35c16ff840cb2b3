"""How micromamba, mamba or conda is told to build an environment, and what activating that would set."""

from __future__ import annotations

import json
import os
import shutil
from typing import Mapping

_USUAL_HOMES = ("miniforge3", "mambaforge", "miniconda3", "anaconda3")
_OWN_PATH = "/usr/bin:/bin"
_OF_THE_SHELL = ("_", "PWD", "OLDPWD", "SHLVL", "HOME", "WORKBENCH_SANDBOX")
_ACTIVATE = 'for each in "$CONDA_PREFIX"/etc/conda/activate.d/*.sh; do [ -e "$each" ] && . "$each"; done; env -0 >"$0"'


def own_program(env: Mapping[str, str]) -> str | None:
    """conda's own set-up is in ~/.bashrc, which a login shell may not reach, so its usual places are tried too."""
    home = env.get("HOME", "")
    stated = [os.path.dirname(env.get(name, "")) for name in ("MAMBA_EXE", "CONDA_EXE")]
    places = [env["PATH"], *stated, f"{home}/.local/bin", *(f"{home}/{each}/bin" for each in _USUAL_HOMES)]
    path = ":".join(filter(None, [*places, "/opt/conda/bin"]))
    return next(filter(None, (shutil.which(name, path=path) for name in ("micromamba", "mamba", "conda"))), None)


def creation(program: str, prefix: str, cache: str, env: Mapping[str, str]) -> tuple[list[str], dict[str, str]]:
    is_micro = os.path.basename(program) == "micromamba"
    settings = {
        f"{tool}_{name}": value
        for tool in ("CONDA", "MAMBA")
        for name, value in (("ALWAYS_YES", "true"), ("REGISTER_ENVS", "false"))
    }
    words = [program, *(["create"] if is_micro else ["env", "create"]), "--prefix", prefix, "--file", "environment.yml"]
    return words, {**({"MAMBA_ROOT_PREFIX": cache} if is_micro else {}), **env, **settings}


def activation(prefix: str, into: str, env: Mapping[str, str]) -> tuple[list[str], dict[str, str]]:
    """From next to no variables, since what it leaves is written down."""
    given = {"PATH": f"{prefix}/bin:{_OWN_PATH}", "CONDA_PREFIX": prefix, "HOME": env.get("HOME", "/")}
    return [shutil.which("bash", path=env["PATH"]) or "/bin/sh", "-c", _ACTIVATE, into], given


def activated(prefix: str, inputs: str) -> dict[str, str]:
    with open(f"{inputs}/activated", errors="surrogateescape") as file:
        pairs = [each.partition("=") for each in file.read().split("\0") if each]
    variables = {name: value for name, _, value in pairs if name not in _OF_THE_SHELL}
    with open(f"{inputs}/environment.yml") as file:
        variables.update(json.load(file).get("variables", {}))
    return {**variables, "PATH": variables["PATH"].replace(f":{_OWN_PATH}", ""), "PYTHONNOUSERSITE": "1"}
