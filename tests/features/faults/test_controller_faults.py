"""Faults in the controller's own code, put there on purpose."""

import asyncio
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from tests.lab import until
from workbench.controller.engine import Engine
from workbench.controller.store.database import Store
from workbench.model.cluster import Cluster
from workbench.model.errors import Unavailable

FAULTY_CONTROLLER = """
from workbench.cli.main import main
from workbench.hosts.link import HostLink

def fail(method, when):
    real = getattr(HostLink, method)
    setattr(HostLink, method, lambda self, *given: 1 / 0 if when(*given) else real(self, *given))

stops = []
fail("launch", lambda launch: "FAULT" in launch["env"])
fail("free_port", lambda taken: True)
fail("stop", lambda key, grace_s: stops.count(key) == 0 and not stops.append(key))
main()
"""


def test_an_order_that_raises_fails_its_own_job_and_no_other(make_lab):
    lab = make_lab({"n1": {"cpus": 8}})
    lab.spawn("serve", program=(sys.executable, "-c", FAULTY_CONTROLLER), stderr=subprocess.DEVNULL)
    until(lab.client._connection.is_running)
    client = lab.up().client
    flags = [{"env": {"FAULT": "1"}}, {"nodes": 2, "pack": True}, {}, {}]
    jobs = [client.submit(["true"], hold=True, **each).id for each in flags]
    client.release(*jobs)  # So that all start in one round.

    ended = [lab.wait(job) for job in jobs]
    assert [job.state for job in ended] == ["failed", "failed", "succeeded", "succeeded"]
    assert all(job.reason_code == "launch_failed" and "ZeroDivisionError" in job.reason for job in ended[:2])
    assert lab.host("n1").free.cpus == 8


def with_engine(folder, story):
    async def main():
        with closing(Store(folder / "store.db")) as store:
            engine = Engine(Cluster(name="lab", state_dir=str(folder)), store)
            try:
                await story(engine)
            finally:
                engine.stop()

    asyncio.run(main())


def stored(engine):
    return [event.message for _, event in engine.store.events(job=None, after=None, limit=10)]


def test_reading_the_state_in_the_middle_of_a_change_commits_nothing(tmp_path):
    async def story(engine):
        with engine.changing() as state:
            state.note("test", "first half")
            assert engine.state is state and stored(engine) == []
            state.note("test", "second half")
        await engine.committed()
        assert stored(engine) == ["first half", "second half"]

    with_engine(tmp_path, story)


def test_a_round_that_failed_before_its_author_waited_is_still_reported(tmp_path, monkeypatch):
    def refuse(*_):
        raise sqlite3.OperationalError("no")

    async def story(engine):
        with monkeypatch.context() as patch:
            patch.setattr(engine.store, "commit", refuse)
            with engine.changing() as state:
                state.note("test", "lost")
            assert engine.state is not state
        with pytest.raises(Unavailable, match="Nothing was changed"):
            await engine.committed()
        await engine.committed()

    with_engine(tmp_path, story)


def test_a_listener_that_raises_keeps_no_other_from_hearing(tmp_path):
    async def story(engine):
        heard = []
        engine.on_committed = [lambda changes: 1 / 0, heard.append]
        with engine.changing() as state:
            state.note("test", "news")
        await engine.committed()
        assert len(heard) == 1 and engine.change_feed.revision == 1

    with_engine(tmp_path, story)
