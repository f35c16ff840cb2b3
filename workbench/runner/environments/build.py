"""Gives a task its environment, which is built if this account has not yet got it on this host."""

from __future__ import annotations

import json
import os
import re
import shutil
import sys
from contextlib import suppress
from typing import Generator

from ..files.preparations import UNFIT, PreparationFailed, Steps
from ..messages import Deps, Launch
from ..tools import ToolFailed, Workshop
from . import conda, offline, projects, uv
from .recipe import Recipe

_OLDEST_UV = 0, 9
_CREATE = ("venv", "--quiet", "--no-project")
_OURS = ("VIRTUAL_ENV", "CONDA_PREFIX", "UV_PROJECT_ENVIRONMENT", "WORKBENCH_ENVIRONMENT")
_FAILED = "its environment could not be built"
_OF_THE_HOST = re.compile(
    r"No interpreter found|No download found|No space left|Disk quota|dns error|Failed to (fetch|download)|"
    r"Connection refused|Network is unreachable|timed out|current platform|matching platform tag|Could not resolve|"
    r"Network connectivity is disabled|CondaHTTPError|Download error"
)


def with_environment(
    shop: Workshop, launch: Launch, login_env: dict[str, str]
) -> Generator[float | None, None, Launch]:
    deps = launch["deps"]
    builder = _Builder(shop, launch, login_env)
    home = yield from shop.obtain(f"deps-{deps['recipe'][:32]}", "building its environment", builder.build, _is_sound)
    with open(f"{home}/variables") as file:
        variables: dict[str, str] = json.load(file)
    env = {**variables, **launch["env"], **{name: variables[name] for name in _OURS if name in variables}}
    env.pop("VIRTUAL_ENV" if "CONDA_PREFIX" in variables else "CONDA_PREFIX", None)
    env["PATH"] = f"{variables['PATH']}:{launch['env'].get('PATH') or login_env.get('PATH', os.defpath)}"
    env["WORKBENCH_IMPORT_PATH"] = ":".join(
        os.path.join(shop.record["sandbox"], each) for each in deps.get("import_path", ())
    )
    prepared = launch.copy()
    prepared["env"] = env
    return prepared


def _is_sound(home: str) -> bool:
    """The Python that it links to may have gone with an upgrade of the host."""
    return os.path.exists(f"{home}/env/bin/python") or os.path.isdir(f"{home}/env/conda-meta")


class _Builder:
    def __init__(self, shop: Workshop, launch: Launch, login_env: dict[str, str]) -> None:
        self._shop = shop
        self._deps: Deps = launch["deps"]
        self._logins = launch.get("secrets", {}).get(uv.LOGINS, "")
        self._env = {**login_env, **launch["env"], **launch.get("secrets", {})}
        self._env["PATH"] = f"{self._env.get('PATH', os.defpath)}:{os.path.dirname(sys.executable)}"
        shop.hidden += uv.passwords(self._logins)

    def build(self, home: str) -> Steps:
        try:
            yield from self._build(home, f"{home}/inputs", f"{home}/env")
        except ToolFailed as failure:
            self._shop.log(failure.output)
            is_unfit = _OF_THE_HOST.search(" ".join(failure.output.split()))
            raise PreparationFailed(f"{UNFIT if is_unfit else ''}{failure}") from None

    def _build(self, home: str, inputs: str, prefix: str) -> Steps:
        shop = self._shop
        os.mkdir(inputs)
        yield from shop.unpack(self._deps["recipe"], inputs)
        with open(f"{inputs}/recipe.json", encoding="utf-8") as file:
            recipe: Recipe = json.load(file)
        if "UV_CACHE_DIR" not in self._env:  # Here it is on the environments' disk, and is evicted like them.
            self._env["UV_CACHE_DIR"] = yield from shop.obtain("uv-cache", "", lambda _: iter(()))
        variables = {"PATH": f"{prefix}/bin", "VIRTUAL_ENV": prefix}
        with uv.environment(recipe, inputs, self._env, self._logins) as env:
            steps = uv.installs(inputs, env, ["--python", f"{prefix}/bin/python"])
            if os.path.exists(f"{inputs}/environment.yml"):
                variables = yield from self._create_with_conda(inputs, prefix, env)
            elif (yield from self._unpack_carried(inputs, prefix, env)):
                steps = []
            else:
                wanted = recipe["python"] or recipe["requires_python"]
                steps.insert(0, [*_CREATE, *(["--python", wanted] if wanted else []), prefix])
            program = (yield from self._uv()) if steps else ""
            for words in steps:
                yield from shop.run(_FAILED, [program, *words], env, inputs)
        variables["WORKBENCH_ENVIRONMENT"] = prefix
        projects.register(recipe["projects"], prefix)
        shutil.rmtree(inputs)
        with open(f"{home}/variables", "w") as file:
            json.dump({**variables, "UV_PROJECT_ENVIRONMENT": prefix, "UV_NO_SYNC": "1"}, file)

    def _unpack_carried(self, inputs: str, prefix: str, env: dict[str, str]) -> Generator[float | None, None, bool]:
        """False unless the client has got the packages for this kind of host."""
        packages = self._deps.get("packages", {})
        for version, python in offline.pythons(env).items() if packages else ():
            if manifest := packages.get(f"{offline.platform()} {version}"):
                program = yield from self._uv()
                yield from self._shop.run(_FAILED, [program, *_CREATE, "--offline", "--python", python, prefix], env)
                os.mkdir(sent := f"{inputs}/sent")
                yield from self._shop.unpack(manifest, sent)
                unpack = [sys.executable, "-I", "-m", "tarfile", "--extract", f"{sent}/packages.tar.gz", prefix]
                yield from self._shop.run(_FAILED, unpack, env)
                offline.adopt_scripts(prefix)
                return True
        return False

    def _create_with_conda(
        self, inputs: str, prefix: str, env: dict[str, str]
    ) -> Generator[float | None, None, dict[str, str]]:
        """Return the variables that activating it sets."""
        program = conda.own_program(env) or (yield from self._carried("micromamba", "micromamba, mamba and conda"))
        cache = yield from self._shop.obtain("conda-cache", "", lambda _: iter(()))
        yield from self._shop.run(_FAILED, *conda.creation(program, prefix, cache, env), inputs)
        yield from self._shop.run(_FAILED, *conda.activation(prefix, f"{inputs}/activated", env), inputs)
        return conda.activated(prefix, inputs)

    def _uv(self) -> Generator[float | None, None, str]:
        own = shutil.which("uv", path=f"{self._env['PATH']}:{self._env.get('HOME', '')}/.local/bin")
        with suppress(OSError, ToolFailed):
            said = (yield from self._shop.run("", [own, "--version"], self._env)) if own else ""
            if own and tuple(map(int, re.findall(r"\d+", said)[:2])) >= _OLDEST_UV:
                return own
        return (yield from self._carried("uv", "uv {}.{} or later".format(*_OLDEST_UV)))

    def _carried(self, name: str, wanted: str) -> Generator[float | None, None, str]:
        manifest = self._deps.get("tools", {}).get(f"{name}-{os.uname().machine}")
        if manifest:
            program = f"{(yield from self._shop.carried(manifest))}/{name}"
            try:
                yield from self._shop.run("", [program, "--version"], self._env)
                return program
            except (OSError, ToolFailed):  # Another C library, or a disk that allows no programs.
                pass
        raise PreparationFailed(
            f"{UNFIT}{_FAILED}: the host lacks {wanted}, and the submitting machine has none that runs there "
            f"({os.uname().machine}). Install {name} on the host, on the PATH or in ~/.local/bin"
        )
