"""One attempt's container, from getting its image until nothing of it is left."""

from __future__ import annotations

import hashlib
import json
import os
import re
from typing import Generator

from .. import processes
from ..discovery.containers import program_of
from ..files.preparations import UNFIT, PreparationFailed, Steps
from ..files.removal import remove
from ..messages import Launch
from ..records import Folder, Record
from ..spawn import own_environment, words_in_container
from ..subreaper import leaving_orphans
from ..tools import ToolFailed, Workshop
from .runtimes import BY_NAME, FAILED, Docker, Mount, Setting

MESOS_SANDBOX = "/mnt/mesos/sandbox"
_HELPERS = re.compile(
    rb"(podman|conmon|catatonit|runc|crun|docker|apptainer|singularity|starter(-suid)?|squashfuse(_ll)?|"
    rb"fuse-overlayfs|fuse2fs|slirp4netns|pasta(.avx2)?|rootlessport(-ch)?)\n"
)
_NO_SUCH_IMAGE = re.compile(
    r"manifest unknown|invalid reference|payload does not match|not a (valid )?tar", re.IGNORECASE
)


class Container:
    def __init__(self, launch: Launch, record: Record, folder: Folder, login_env: dict[str, str]) -> None:
        """It notes in the record how to remove it, for whoever finds the attempt after a crash."""
        self._image, self._record, self._folder = launch["image"], record, folder
        self._name = f"workbench-{hashlib.sha256(os.fsencode(record['sandbox'])).hexdigest()[:8]}-{record['key']}"
        self._home = login_env.get("HOME", "")
        self._made = ""
        self._shim: processes.Process | None = None
        found = ((name, program_of(name, login_env)) for name in self._image["runtimes"])
        env = {
            **login_env,
            **{name: value for name, value in launch.get("secrets", {}).items() if name not in login_env},
        }
        self._runtime = next((BY_NAME[name](program, env) for name, program in found if program), None)
        if self._runtime:
            record["container_removal"] = self._runtime.removal(self._name)

    def prepare(self, shop: Workshop) -> Generator[float | None, None, None]:
        image, runtime = self._image, self._runtime
        if runtime is None:
            wanted = " or ".join(image["runtimes"])
            raise PreparationFailed(f"{UNFIT}{FAILED}: {wanted} is not on the PATH of a login shell on this host")

        def make(home: str) -> Steps:
            if image.get("content"):
                os.mkdir(f"{home}/sent")
                yield from shop.unpack(image["content"], f"{home}/sent")
            try:
                yield from runtime.get(shop, image, f"{home}/sent/image" if image.get("content") else None, home)
            except ToolFailed as failure:
                shop.log(failure.output)
                raise PreparationFailed(f"{'' if _NO_SUCH_IMAGE.search(failure.output) else UNFIT}{failure}") from None
            for name in ("sent", "scratch"):
                remove(f"{home}/{name}")

        def is_sound(home: str) -> bool:
            self._made = runtime.ready(home) or ""
            return bool(self._made) and not (
                image.get("always_pull") and os.stat(home).st_mtime < self._record["claimed"]
            )

        named = f"{type(runtime).__name__} {image.get('content') or image['name']}"
        key = f"image-{hashlib.sha256(named.encode()).hexdigest()[:32]}"
        with leaving_orphans():  # Rootless Podman's first command leaves a process that all its containers need.
            home = yield from shop.obtain(key, "getting its image", make, is_sound)
            if image.get("always_pull") or not self._made:
                self._made = runtime.ready(home) or ""
        if not self._made:
            raise PreparationFailed(f"{UNFIT}{FAILED}: {runtime.program} took it in, and then did not find it")

    def around(self, launch: Launch) -> Launch:
        """The launch that runs this one's command in the container."""
        assert self._runtime is not None
        record, is_service = self._record, "checks" in launch
        variables = own_environment(launch, record, self._folder)
        del variables["PWD"]
        mounts = [Mount(record["sandbox"], record["sandbox"])]
        if is_service:
            mounts.append(Mount(record["sandbox"], MESOS_SANDBOX))
            variables["MESOS_SANDBOX"] = MESOS_SANDBOX
        else:
            mounts += [
                Mount(each, each) for each in (self._home, record["workdir"]) if os.path.isdir(each) and each != "/"
            ]
            mounts.append(Mount(self._folder.root, self._folder.root))
            mounts += [Mount(each, each, True) for each in record.get("data", ())]
            variables = {"HOME": self._home, "USER": processes.user_name(os.getuid()), **variables}
        for source, target, is_read_only in self._image.get("volumes", ()):
            place = os.path.join(record["sandbox"], os.path.expanduser(source))
            if not os.path.exists(place):
                os.makedirs(place)
            mounts.append(Mount(place, os.path.join(MESOS_SANDBOX, target), is_read_only))
        workdir = launch.get("workdir") if is_service else record["workdir"]
        has_gpus = bool(variables.get("CUDA_VISIBLE_DEVICES"))
        setting = Setting(
            self._name,
            self._image,
            variables,
            sorted(set(mounts), key=lambda each: each.target),
            workdir,
            is_service,
            has_gpus,
        )
        commands = self._runtime.commands(setting, self._made, words_in_container(launch, self._folder))
        record["container_entry"] = commands.enter
        if record.get("checks"):
            record["check_env"] = commands.env
        wrapped = launch.copy()
        wrapped.update({"command": commands.run, "setup": None, "secrets": {}})
        wrapped["env"] = {**commands.env, processes.CONTAINER_ENTRY: json.dumps(commands.enter)}
        return wrapped

    def own_processes(self) -> list[processes.Process]:
        """Without the runtime's helpers, which would pass a signal on a second time or take the image away."""
        tree = processes.descendants([os.getpid(), *self._shims()])
        return [each for each in tree if not _HELPERS.fullmatch(processes.read_proc(f"{each.pid}/comm"))]

    def _shims(self) -> list[int]:
        """Docker's containers descend from its daemon."""
        if isinstance(self._runtime, Docker) and self._shim is None:
            ours = {each.pid for each in processes.descendants([os.getpid()])} | {os.getpid()}
            marked = set(processes.marked(self._record["sandbox"])) - ours
            for process in filter(None, map(processes.look_at, marked)):
                if b"containerd-shim" in processes.read_proc(f"{process.parent}/comm"):
                    self._shim = processes.look_at(process.parent)
        shim = self._shim
        return [shim.pid] if shim and processes.is_alive(shim.pid, shim.started_ticks) else []
