import os
import subprocess
import sys
from typing import NamedTuple

import pytest

from workbench import Client
from workbench.cli.main import execute

CLUSTER = """\
state_dir: state
hosts:
  - {name: n1, transport: local, cpus: 8, mem: 4G, work_dir: %(folder)s/n1}
  - {name: n2, transport: local, cpus: 8, mem: 4G, work_dir: %(folder)s/n2}
scheduling: {shutdown_time: 1s}
"""


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture(scope="session")
def cli_cluster(tmp_path_factory):
    """One controller for all the tests here, since starting it takes longer than most of them."""
    folder = tmp_path_factory.mktemp("cli")
    path = folder / "cluster.yaml"
    path.write_text(CLUSTER % {"folder": folder})
    with Client(path) as client:
        client.up()
        yield str(path)
        client.down(cancel=True)


@pytest.fixture
def offline(tmp_path, monkeypatch, capfd):
    """Runs a command line in this process, in an empty folder and an empty home."""
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")
    monkeypatch.setenv("HOME", str(tmp_path))
    for name in ("XDG_CONFIG_HOME", "XDG_STATE_HOME", "WORKBENCH_CLUSTER"):
        monkeypatch.delenv(name, raising=False)

    def run(*words):
        return Outcome(execute([str(word) for word in words]), *capfd.readouterr())

    return run


@pytest.fixture
def wb(cli_cluster, offline, monkeypatch):
    monkeypatch.setenv("WORKBENCH_CLUSTER", cli_cluster)
    return offline


@pytest.fixture
def spawn(offline):
    """Starts a command line as a process of its own, for signals, pipes and terminals."""
    started = []

    def start(*words, env=None, **streams):
        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | streams
        command = [sys.executable, "-m", "workbench", *words]
        started.append(subprocess.Popen(command, text=True, env=os.environ | (env or {}), **streams))
        return started[-1]

    yield start
    for process in started:
        with process:
            process.kill()
