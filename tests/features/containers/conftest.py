"""A host for each runtime, used by an ordinary account over a real sshd."""

import os
import shutil
import subprocess
from contextlib import ExitStack, closing
from pathlib import Path

import pytest

from tests.features.containers.image import require, write_archive
from tests.features.sharing.machine import GROUP, Machine, uid_of
from tests.features.sharing.sharedlab import SharedLab
from tests.lab import until

RUNTIMES = ("podman", "apptainer", "docker")


@pytest.fixture(scope="package")
def running_lab(tmp_path_factory):
    apptainer = [Path(os.path.realpath(found)).parents[1] for found in filter(None, [shutil.which("apptainer")])]
    folder = tmp_path_factory.mktemp("containers")
    with ExitStack() as stack:
        machine = stack.enter_context(closing(Machine(folder, [each for each in apptainer if each != Path("/usr")])))
        (folder / "subuid").write_text("ada:3000000:65536\n")
        for name in ("subuid", "subgid"):
            subprocess.run([*machine.enter, "mount", "--bind", folder / "subuid", f"/etc/{name}"], check=True)
        lab = stack.enter_context(closing(SharedLab(machine)))
        # crun refuses a machine whose cgroups are of both versions.
        (folder / "containers.conf").write_text('[engine]\nruntime = "runc"\nevents_logger = "file"\n')
        for name in RUNTIMES:
            lab.add_host(name, environment=f"CONTAINERS_CONF={folder}/containers.conf")
        for place in apptainer:
            with open(lab.home_on("apptainer", "ada") / ".profile", "a") as profile:
                profile.write(f"PATH=$PATH:{place}/bin\n")
        lab.keys["hosts"] = [{"name": name, "cpus": 4, "mem": "4G", "container": name} for name in RUNTIMES]
        lab.up()
        if shutil.which("dockerd"):
            stack.callback(_stop, _start_docker(lab))
        yield lab


def _start_docker(lab):
    """On the host `docker`, with no bridge and no firewall rules."""
    until(lambda: lab.processes_on("docker"))
    enter = ["nsenter", f"--target={lab.processes_on('docker')[0]}", "--mount"]
    options = ["--bridge=none", "--iptables=false", "--ip-forward=false", "--storage-driver=vfs", f"--group={GROUP}"]
    with open(lab.folder / "dockerd.log", "w") as log:
        daemon = subprocess.Popen([*enter, "dockerd", *options, f"--data-root={lab.folder}/docker"], stderr=log)
    until(lambda: "API listen" in (lab.folder / "dockerd.log").read_text() or daemon.poll() is not None)
    return daemon


def _stop(daemon):
    daemon.terminate()
    daemon.wait(60)


@pytest.fixture
def lab(running_lab):
    if not (archive := running_lab.ada.project / "tiny.tar").exists():
        os.chown(write_archive(archive), uid_of("ada"), -1)
    yield running_lab
    running_lab.reset()


@pytest.fixture(params=RUNTIMES)
def host(request):
    require({"docker": "dockerd"}.get(request.param, request.param), "runc", "newuidmap")
    return request.param
