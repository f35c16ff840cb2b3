"""What each runtime is told. Containers share the host's pids, so they are signalled and measured as any task."""

from __future__ import annotations

import os
import re
import subprocess
from contextlib import suppress
from typing import NamedTuple

from ..discovery.containers import docker_socket
from ..files.preparations import Steps
from ..messages import Image
from ..tools import Workshop

FAILED = "its image could not be had"
_ANSWER_S = 60
_OF_THE_RUNTIME = re.compile(
    r"PATH|HOME|USER|TMPDIR|(XDG|LD|DBUS)_.*|CONTAINERS_.*CONF.*|CONTAINER_(HOST|CONNECTION)|STORAGE_(DRIVER|OPTS)|"
    r"DOCKER_(HOST|CONFIG|CONTEXT|CERT_PATH|TLS_VERIFY|API_VERSION)"
)
"""In the runtime's own environment, these would steer it. They alone go on its command line, which anyone can read."""


class Mount(NamedTuple):
    source: str
    target: str
    is_read_only: bool = False

    def __str__(self) -> str:
        fields = [f"source={self.source}", f"destination={self.target}"]
        quoted = ('"' + each.replace('"', '""') + '"' for each in fields)
        return ",".join(["type=bind", *quoted, *["readonly"] * self.is_read_only])


class Setting(NamedTuple):
    """What a container is to be like, whichever runtime makes it."""

    name: str
    image: Image
    variables: dict[str, str]
    mounts: list[Mount]
    workdir: str | None
    """None leaves it to the image."""
    is_service: bool
    has_gpus: bool


class Commands(NamedTuple):
    run: list[str]
    enter: list[str]
    """With more words, it starts another program beside the first."""
    env: dict[str, str]
    """What both need in their own environment."""


class Runtime:
    def __init__(self, program: str, env: dict[str, str]) -> None:
        self.program, self.env = program, env

    def removal(self, name: str) -> list[str]:
        """The command after which the container is gone, whatever became of its client."""
        return []

    def get(self, shop: Workshop, image: Image, file: str | None, home: str) -> Steps:
        """Make the image ready in the folder `home`, from the local `file` or else from its registry."""
        raise NotImplementedError

    def ready(self, home: str) -> str | None:
        """What `get` has made, as the runtime calls it, unless that has gone."""
        raise NotImplementedError

    def commands(self, setting: Setting, made: str, words: list[str]) -> Commands:
        raise NotImplementedError


class Apptainer(Runtime):
    def get(self, shop: Workshop, image: Image, file: str | None, home: str) -> Steps:
        kind, can_mount = image["kind"], os.access("/dev/fuse", os.R_OK | os.W_OK)
        if file and kind == "sif" and can_mount:
            os.rename(file, f"{home}/image")
            return
        source = f"docker://{image['name']}" if file is None else file if kind == "sif" else f"{kind}:{file}"
        source = image["name"] if file is None and "://" in image["name"] else source
        # Where it cannot be mounted, Apptainer would unpack it anew for every task.
        words = [self.program, "build", "--disable-cache", *["--sandbox", "--fix-perms"] * (not can_mount)]
        os.mkdir(scratch := f"{home}/scratch")
        env = {"APPTAINER_TMPDIR": scratch, "SINGULARITY_TMPDIR": scratch, **self.env}
        yield from shop.run(FAILED, [*words, f"{home}/image", source], env)

    def ready(self, home: str) -> str | None:
        return f"{home}/image" if os.path.exists(f"{home}/image") else None

    def commands(self, setting: Setting, made: str, words: list[str]) -> Commands:
        options = ["--cleanenv", "--no-eval", *["--nv"] * setting.has_gpus, *["--no-home"] * setting.is_service]
        options += [word for mount in setting.mounts for word in ("--mount", str(mount))]
        options += ["--pwd", setting.workdir or setting.variables["MESOS_SANDBOX"], made]
        start = [self.program, "--quiet"]
        verb = "run" if setting.image.get("keeps_entrypoint") else "exec"
        prefix = f"{os.path.basename(self.program).upper()}ENV_"
        env = {prefix + name: value for name, value in setting.variables.items() if name != "HOME"}
        options[:0] = ["--home", setting.variables["HOME"]] if "HOME" in setting.variables else []
        return Commands([*start, verb, *options, *words], [*start, "exec", *options], env)


class Podman(Runtime):
    def removal(self, name: str) -> list[str]:
        return [self.program, "rm", "--force", "--ignore", "--time=0", "--volumes", name]

    def get(self, shop: Workshop, image: Image, file: str | None, home: str) -> Steps:
        name, env = re.sub(r"\Adocker://", "", image["name"]), self.env
        # One that is killed would leave whole layers in /var/tmp. But with no runtime folder, its state follows TMPDIR.
        if "XDG_RUNTIME_DIR" in env:
            os.mkdir(scratch := f"{home}/scratch")
            env = {"TMPDIR": scratch, **env}
        if file is not None:
            said = yield from shop.run(FAILED, [self.program, "load", "--input", file], env)
            name = "".join(re.findall(r"Loaded image[^:]*: *([^\s,]+)", said)[:1])
        elif image.get("always_pull") or not self._id_of(name):
            yield from shop.run(FAILED, [self.program, "pull", name], env)
        with open(f"{home}/id", "w") as kept:  # A tag may move to another image.
            kept.write((self._id_of(name) or name) if file else name)

    def ready(self, home: str) -> str | None:
        with open(f"{home}/id") as file:
            return self._id_of(file.read())

    def _id_of(self, name: str) -> str | None:
        words = [self.program, "image", "inspect", "--format={{.Id}}", "--", name]
        with suppress(subprocess.TimeoutExpired):
            done = subprocess.run(words, env=self.env, stdin=subprocess.DEVNULL, capture_output=True, timeout=_ANSWER_S)
            return None if done.returncode else done.stdout.decode().strip()
        return None

    def commands(self, setting: Setting, made: str, words: list[str]) -> Commands:
        image, variables = setting.image, setting.variables
        env = {name: value for name, value in variables.items() if not _OF_THE_RUNTIME.fullmatch(name)}
        options = [f"--name={setting.name}", "--rm", "--pull=never", "--pid=host", "--log-driver=none"]
        options += ["--security-opt=label=disable", *self._own_options(setting)]
        options += [f"--env={name}" if name in env else f"--env={name}={value}" for name, value in variables.items()]
        options += [f"--mount={mount}" for mount in setting.mounts]
        options += [f"--workdir={setting.workdir}"] if setting.workdir else []
        if not setting.is_service:  # PyTorch's loaders outgrow a container's own.
            options.append(f"--mount={Mount('/dev/shm', '/dev/shm')}")
        if "published" in image:
            options += ["--network=" + self._private_network(), *(f"--publish={each}" for each in image["published"])]
        else:
            options.append("--network=host")
        if not image.get("keeps_entrypoint"):
            options, words = [*options, f"--entrypoint={words[0]}"], words[1:]
        return Commands(
            _on_any_terminal(self.program, "run", *options, made, *words),
            _on_any_terminal(self.program, "exec", setting.name),
            env,
        )

    def _private_network(self) -> str:
        return "private"

    def _own_options(self, setting: Setting) -> list[str]:
        options = ["--pids-limit=0"] * os.path.exists("/sys/fs/cgroup/cgroup.controllers")
        options += ["--device=nvidia.com/gpu=all"] * setting.has_gpus
        if setting.is_service:  # Root in the container is only this account outside it.
            return options
        return options + (["--userns=keep-id", "--group-add=keep-groups"] if os.getuid() else []) + [_as_us()]


class Docker(Podman):
    def __init__(self, program: str, env: dict[str, str]) -> None:
        socket = docker_socket(env)
        self._is_rootless = socket is not None and os.stat(socket).st_uid != 0
        super().__init__(program, {**env, "DOCKER_HOST": f"unix://{socket}"} if socket else env)

    def removal(self, name: str) -> list[str]:
        host = [f"--host={self.env['DOCKER_HOST']}"] if "DOCKER_HOST" in self.env else []
        return [self.program, *host, "rm", "--force", "--volumes", name]

    def commands(self, setting: Setting, made: str, words: list[str]) -> Commands:
        commands = super().commands(setting, made, words)
        return commands._replace(env={**commands.env, "DOCKER_HOST": self.env.get("DOCKER_HOST", "")})

    def _private_network(self) -> str:
        return "bridge"

    def _own_options(self, setting: Setting) -> list[str]:
        """Root in the container of a daemon that is root would be root on the host."""
        account = (
            ["--user=0:0"] if self._is_rootless else [_as_us(), *(f"--group-add={each}" for each in os.getgroups())]
        )
        return account + ["--gpus=all"] * setting.has_gpus


def _as_us() -> str:
    return f"--user={os.getuid()}:{os.getgid()}"


def _on_any_terminal(*words: str) -> list[str]:
    """Whether there is a terminal shows only when a shell's client arrives."""
    script = 'program=$1 verb=$2; shift 2; [ -t 0 ] && set -- --tty --env=TERM --detach-keys= "$@"; '
    return ["/bin/sh", "-c", script + 'exec "$program" "$verb" --interactive "$@"', "sh", *words]


BY_NAME = {"apptainer": Apptainer, "podman": Podman, "docker": Docker}
