"""Play the scenes in the background for as long as the demo is open."""

import itertools
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from workbench.client.client import Client
from workbench.demo.scenes import SCENES, Scene
from workbench.model.errors import Refused, Unavailable, WorkbenchError

MAX_WAITING_TASKS = 40
"""Scenes wait while the queue is this long, as it gets when the visitor drains every host."""
RECHECK_S = 2.0


@contextmanager
def arriving_work(cluster_file: Path, scenes: Sequence[Scene] = SCENES) -> Iterator[None]:
    """A scene that the lab as it came refuses ends the script, and its error is raised when the block ends."""
    stop = threading.Event()
    failures: list[WorkbenchError] = []

    def direct() -> None:
        try:
            # Never starting a controller, so that a late scene cannot bring a cleared lab back.
            with Client(cluster_file, start=False) as client:
                _play(client, scenes, stop)
        except WorkbenchError as error:
            failures.append(error)

    thread = threading.Thread(target=direct, daemon=True, name="workbench-demo")
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join(timeout=5)
    if failures:
        raise failures[0]


def _play(client: Client, scenes: Sequence[Scene], stop: threading.Event) -> None:
    for scene in itertools.chain(scenes, itertools.cycle(scene for scene in scenes if scene.repeats)):
        while not _try_scene(client, scene):
            if stop.wait(RECHECK_S):
                return
        if stop.wait(scene.pause_s):
            return


def _try_scene(client: Client, scene: Scene) -> bool:
    try:
        if client.status().tasks_waiting >= MAX_WAITING_TASKS:
            return False
        scene.perform(client)
    except Unavailable:  # The visitor may stop the controller, to see what happens.
        return False
    except Refused:
        if (client.policy_show().version or 0) <= 1:  # Later versions are the visitor's, and may refuse anything.
            raise
    return True
