"""Start the controller, run it, and stop it in order."""

import asyncio
import logging
import os
import resource
import signal
import sys
from collections.abc import Callable
from pathlib import Path

from workbench.api import paths, sharing
from workbench.api.connection import READY
from workbench.controller.content import Content
from workbench.controller.engine import Engine
from workbench.controller.links import Links
from workbench.controller.lock import AlreadyRunning, Lock
from workbench.controller.operations import Controller
from workbench.controller.policy.gate import Gate
from workbench.controller.records import Records
from workbench.controller.server import Server
from workbench.controller.store import Store
from workbench.core.config import Cluster
from workbench.core.errors import Refused, WorkbenchError
from workbench.version import __version__

LOG_BYTES = 10 * 2**20

log = logging.getLogger(__name__)


def serve(cluster: Cluster, *, detach: bool, take_over: bool) -> None:
    """With `detach`, carry on in the background and write one word or one error to standard output."""
    sharing.check_may_start(cluster)
    if not detach:
        _run(cluster, take_over, lambda: None)
        return
    if os.fork():
        os._exit(0)
    try:
        _run(cluster, take_over, lambda: _leave_parent(cluster.state_dir))
    except AlreadyRunning:
        os.write(sys.stdout.fileno(), READY)
    except WorkbenchError as error:
        os.write(sys.stdout.fileno(), str(error).encode(errors="replace"))


def _leave_parent(state_dir: str) -> None:
    path = Path(paths.log_path(state_dir))
    if path.exists() and path.stat().st_size > LOG_BYTES:
        path.replace(path.with_suffix(".log.1"))
    file = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
    os.write(sys.stdout.fileno(), READY)
    for stream in (sys.stdout, sys.stderr):
        os.dup2(file, stream.fileno())
    os.close(file)


def _run(cluster: Cluster, take_over: bool, on_ready: Callable[[], None]) -> None:
    signal.signal(signal.SIGUSR1, lambda *_: None)  # Until there is a socket to make again.
    logging.basicConfig(level=logging.WARNING, format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("workbench").setLevel(logging.INFO)
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most_files, 16384), most_files))  # Each host takes three.
    try:
        os.makedirs(cluster.state_dir, mode=0o700, exist_ok=True)
        os.chmod(cluster.state_dir, 0o700)
        lock = Lock(cluster.state_dir, take_over=take_over)
    except OSError as error:
        raise Refused(f"Cannot use the state_dir {cluster.state_dir}: {error.strerror}. Choose another.") from None
    held = [lock]
    try:
        asyncio.run(_serve(cluster, on_ready, lambda: held.pop().release()))
    finally:
        if held:
            lock.release()


async def _serve(cluster: Cluster, on_ready: Callable[[], None], unlock: Callable[[], None]) -> None:
    folder, loop = Path(cluster.state_dir), asyncio.get_running_loop()
    store = Store(folder / "store.db")
    engine, content = Engine(cluster, store), Content(folder / "content")
    links = Links(engine, content)
    controller = Controller(engine, links, content, Records(engine), Gate(engine), paths.socket_path(cluster.state_dir))
    server = Server(controller)
    await server.listen()
    loop.add_signal_handler(signal.SIGUSR1, lambda: links.in_background(server.listen()))
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        loop.add_signal_handler(number, controller.stop_wanted.set)
    on_ready()
    log.info("Workbench %s serves %s as process %d", __version__, cluster.name, os.getpid())
    links.follow_cluster()
    engine.wake()
    links.in_background(controller.gate.keeper.refresh())
    tidying = loop.create_task(controller.sweeper.keep_tidy())

    await controller.stop_wanted.wait()
    loop.add_signal_handler(signal.SIGUSR1, lambda: None)
    tidying.cancel()
    await server.stop_listening()
    await links.close()
    await controller.gate.keeper.close()
    await controller.notifier.close()
    engine.stop()
    store.close()
    log.info("stopped")
    unlock()
    await server.answer_down()
