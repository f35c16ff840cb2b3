"""Start the controller, run it, and stop it in order."""

import asyncio
import logging
import os
import resource
import signal
import sys
from collections.abc import Callable
from pathlib import Path

from workbench.controller.calls.context import Controller
from workbench.controller.calls.subscribers import Subscribers
from workbench.controller.caretaker import Caretaker
from workbench.controller.dispatch import upkeep
from workbench.controller.dispatch.checkpoint_transfer import CheckpointTransfers
from workbench.controller.dispatch.effects import EffectRunner
from workbench.controller.dispatch.gc import GarbageCollector
from workbench.controller.dispatch.gpu_monitor import GpuMonitor
from workbench.controller.dispatch.health_checks import HealthChecks
from workbench.controller.dispatch.host_reports import HostReports
from workbench.controller.dispatch.input_gathering import InputGatherer
from workbench.controller.dispatch.links import LinkPool
from workbench.controller.dispatch.output_copyback import OutputCopyback
from workbench.controller.engine import Engine
from workbench.controller.lock import AlreadyRunning, Lock
from workbench.controller.log_file import write_output_to
from workbench.controller.lookup import Records
from workbench.controller.notices.sending import Notices
from workbench.controller.notifier import Notifier
from workbench.controller.policy.gate import Gate
from workbench.controller.server.server import Server
from workbench.controller.store.blob_owners import BlobOwners
from workbench.controller.store.blobs import Content
from workbench.controller.store.database import Store
from workbench.core.state import Changes
from workbench.model.cluster import Cluster
from workbench.model.errors import Refused, WorkbenchError
from workbench.protocol import paths, shared_socket
from workbench.protocol.frames import READY
from workbench.version import __version__

log = logging.getLogger(__name__)


def serve(cluster: Cluster, *, detach: bool, take_over: bool) -> None:
    """With `detach`, carry on in the background and write one word or one error to standard output."""
    shared_socket.check_may_start(cluster)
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
    with open(os.dup(sys.stdout.fileno()), "wb") as parent:
        write_output_to(paths.log_path(state_dir))
        parent.write(READY)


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


def _assemble(cluster: Cluster) -> Controller:
    folder = Path(cluster.state_dir)
    engine, content = Engine(cluster, Store(folder / "store.db")), Content(folder / "content")
    links, blob_owners, gpus = LinkPool(engine, content), BlobOwners(content), GpuMonitor()
    inputs = InputGatherer(engine, links, content)
    return Controller(
        engine=engine,
        records=Records(engine),
        content=content,
        blob_owners=blob_owners,
        links=links,
        reports=HostReports(engine, links, gpus),
        gpus=gpus,
        checkpoints=CheckpointTransfers(engine, links.to),
        copyback=OutputCopyback(engine, links.to),
        inputs=inputs,
        collector=GarbageCollector(engine, links, content, blob_owners, inputs),
        gate=Gate(engine),
        notifier=Notifier(engine),
        notices=Notices(engine),
        health_checks=HealthChecks(engine, links),
        caretaker=Caretaker(engine),
        subscribers=Subscribers(engine),
        socket_path=paths.socket_path(cluster.state_dir),
    )


def _start_acting(controller: Controller, effects: EffectRunner) -> None:
    engine, links = controller.engine, controller.links

    def follow_hosts(changes: Changes) -> None:
        if changes.hosts:
            links.follow_cluster()

    engine.before_commit = effects.address_launches
    engine.on_committed = [effects.carry_out, controller.copyback.follow, follow_hosts, controller.notifier.hear]
    engine.on_committed += [controller.notices.follow, controller.health_checks.follow]
    controller.notices.start()
    engine.on_reloaded = [links.follow_cluster, controller.reports.hear_everything_again, engine.wake]
    engine.on_reloaded.append(controller.notices.start)
    links.start(controller.reports)
    controller.copyback.resume()
    engine.on_committed.append(controller.inputs.follow)
    controller.inputs.resume()
    engine.wake()


async def _serve(cluster: Cluster, on_ready: Callable[[], None], unlock: Callable[[], None]) -> None:
    controller, loop = _assemble(cluster), asyncio.get_running_loop()
    engine, links = controller.engine, controller.links
    effects = EffectRunner(engine, links, controller.reports, controller.checkpoints)
    server = Server(controller)
    _start_acting(controller, effects)
    await server.listen()
    loop.add_signal_handler(signal.SIGUSR1, lambda: links.in_background(server.listen()))
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        loop.add_signal_handler(number, controller.stop_wanted.set)
    controller.caretaker.keep_signpost()
    caring = loop.create_task(controller.caretaker.keep_looking())
    on_ready()
    log.info("Workbench %s serves %s as process %d", __version__, cluster.name, os.getpid())
    links.in_background(controller.gate.loader.refresh())
    tidying = loop.create_task(controller.collector.keep_tidy())
    saving = loop.create_task(upkeep.keep_saving(engine, controller.reports))

    await controller.stop_wanted.wait()
    loop.add_signal_handler(signal.SIGUSR1, lambda: None)
    tidying.cancel()
    caring.cancel()
    controller.health_checks.close()
    saving.cancel()
    await server.stop_listening()
    engine.on_committed, engine.on_reloaded = [controller.notifier.hear], []
    for part in (effects, controller.checkpoints, controller.inputs, controller.copyback):
        part.close()
    await links.close()
    await controller.gate.loader.close()
    engine.on_committed = []
    upkeep.save(engine, controller.reports, is_last=True)
    await asyncio.gather(controller.notifier.close(), controller.notices.close())
    engine.stop()
    engine.store.close()
    log.info("stopped")
    unlock()
    await server.answer_down()
