"""Gets an environment's packages here, for hosts that have no route to an index.

uv installs the wheels of the host's platform into a folder, and an archive of that is kept for the next submission.
"""

import hashlib
import io
import os
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from packaging.specifiers import SpecifierSet
from uv import find_uv_bin

from workbench.client.staging.carried import bundle
from workbench.client.staging.environment import Environment
from workbench.client.staging.snapshot import Content
from workbench.formats.locations import cache_folder
from workbench.formats.text.hostnames import compress
from workbench.formats.text.sanitize import plain
from workbench.model.errors import Refused
from workbench.protocol.views import Platform
from workbench.runner.environments import uv
from workbench.runner.environments.offline import SCRIPT_MARK

_KEPT_S = 30 * 86400
_GLIBCS = (17, 28, *range(31, 41))
"""Those that uv has a name for."""
_LAUNCHER = re.compile(rb"#![^\n]*python[^\n/]*\n|#!/bin/sh\n'''exec'[^\n]*\n' '''\n")

Progress = Callable[[int, int], None] | None


def get_packages(
    environment: Environment, platforms: Sequence[Platform], progress: Progress
) -> tuple[dict[str, list[Content]], list[str]]:
    """By platform and Python, and with notes. A host that gets none tries for itself, and fails in its own words."""
    bundles, notes = {}, []
    for platform in platforms:
        subject = f"{compress(platform.hosts)} cannot reach a package index"
        try:
            version = _python_among(platform.pythons, environment)
            archive = _archive(environment, _target(platform.name), version.rpartition(".")[0], progress)
            bundles[f"{platform.name} {version}"] = bundle({"packages.tar.gz": str(archive)}, progress=progress)
            notes.append(f"{subject}, so the packages travel from here.")
        except (Refused, OSError) as error:
            notes.append(f"{subject}, and the packages cannot be carried there: {plain(str(error))}")
    return bundles, notes


def _python_among(versions: list[str], environment: Environment) -> str:
    pin, allowed = environment.recipe["python"], SpecifierSet(environment.recipe["requires_python"])
    number = re.sub(r"\A(c?python)[@-]?", "", pin)
    for version in versions:
        if version in allowed and f"{version}.".startswith(f"{number}." if pin else ""):
            return version
    raise Refused(f"it needs Python {pin or allowed}, and there is only {', '.join(versions)}. Install that there.")


def _target(platform: str) -> str:
    machine, libc, *version = platform.split()
    if libc != "glibc":
        return f"{machine}-unknown-linux-musl"
    minor = int(version[0].split(".")[1])
    return f"{machine}-manylinux_2_{max((each for each in _GLIBCS if each <= minor), default=_GLIBCS[0])}"


def _archive(environment: Environment, target: str, python: str, progress: Progress) -> Path:
    cache = Path(cache_folder(), "packages")
    key = hashlib.sha256(f"{environment.bundles['recipe'][-1].hash} {target} {python}".encode()).hexdigest()[:32]
    archive = cache / key / "packages.tar.gz"
    archive.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    os.utime(archive.parent)
    if not archive.exists():
        for other in cache.iterdir():
            with suppress(OSError):
                if other.stat().st_mtime < time.time() - _KEPT_S:
                    shutil.rmtree(other)
        with tempfile.TemporaryDirectory(dir=archive.parent) as scratch:
            _install(environment, Path(scratch), ["--python-platform", target, "--python-version", python])
            _pack(Path(scratch, "prefix"), python, Path(scratch, archive.name), progress)
            with suppress(FileExistsError):  # Another submission was sooner, and may be reading its own.
                os.link(Path(scratch, archive.name), archive)
    return archive


def _install(environment: Environment, scratch: Path, platform: list[str]) -> None:
    inputs, needs = scratch / "inputs", environment.needs
    inputs.mkdir()
    for name, text in needs.texts.items():
        (inputs / name).write_text(text, encoding="utf-8")
    for name, path in needs.files.items():
        (inputs / name).parent.mkdir(parents=True, exist_ok=True)
        (inputs / name).symlink_to(path)
    target = ["--python", sys.executable, "--prefix", str(scratch / "prefix"), *platform]
    with uv.environment(environment.recipe, str(inputs), os.environ, environment.logins) as env:
        for words in uv.installs(str(inputs), env, target):
            done = subprocess.run(
                [find_uv_bin(), *words], cwd=inputs, env=env, stdin=subprocess.DEVNULL, capture_output=True
            )
            if done.returncode:
                said = " ".join(done.stderr.decode(errors="replace").split())
                for secret in filter(None, uv.passwords(environment.logins)):
                    said = said.replace(secret, "****")
                raise Refused(said[-1000:])


def _pack(prefix: Path, python: str, into: Path, progress: Progress) -> None:
    """Laid out for the host's version of Python, and with scripts that name no interpreter of this machine."""
    files = [path for path in sorted(prefix.rglob("*")) if path.is_file() and path.name != ".lock"]
    done, total = 0, sum(path.stat().st_size for path in files)
    with tarfile.open(into, "w:gz", compresslevel=1, dereference=True) as archive:
        for path in files:
            name = re.sub(
                r"\A(local/)?lib(64)?/[^/]+/(site|dist)-packages/",
                f"lib/python{python}/site-packages/",
                str(path.relative_to(prefix)),
            )
            member = archive.gettarinfo(path, name)
            member.uid = member.gid = 0
            member.uname = member.gname = ""
            done += member.size
            with open(path, "rb") as file:
                if name.startswith("bin/") and (line := _LAUNCHER.match(file.read(8192))):
                    script = SCRIPT_MARK + path.read_bytes()[line.end() :]
                    member.size = len(script)
                    archive.addfile(member, io.BytesIO(script))
                else:
                    file.seek(0)
                    archive.addfile(member, file)
            if progress is not None:
                progress(done, total)
