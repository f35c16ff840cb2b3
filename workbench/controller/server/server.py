"""Serve clients on the Unix socket."""

import asyncio
import itertools
import logging
import os
import socket
from contextlib import suppress
from functools import partial

import msgspec

from workbench.controller.access.caller import Caller
from workbench.controller.access.membership import Membership, admins_of
from workbench.controller.calls import (  # noqa: F401 - importing a handler registers it
    changes,
    cluster,
    doctor,
    environments,
    files,
    gc,
    history,
    hosts,
    jobs,
    leases,
    lists,
    maintenance,
    members,
    modify,
    notices,
    policy,
    queries,
    results,
    services,
    shells,
    slurm,
    streams,
    subscriptions,
    task_files,
    usage,
)
from workbench.controller.calls.context import Controller
from workbench.controller.calls.registry import perform
from workbench.controller.dispatch.stream_relay import relay
from workbench.controller.server.connection_limits import ConnectionLimits
from workbench.controller.server.job_commands import JobCommands
from workbench.controller.server.shared_socket import SharedSocket
from workbench.formats.accounts import user_name
from workbench.formats.cluster.hosts import check_user
from workbench.model.errors import Conflict, InputError, Refused, WorkbenchError
from workbench.protocol.frames import ERRORS, LENGTHS, MAX_CALL_BYTES, PROTOCOL, Reply, Request, frame
from workbench.protocol.shared_socket import peer_uid

STOPPED = Reply(error="Stopped", message="The controller was stopped. Tasks go on; `workbench up` starts it again.")

log = logging.getLogger(__name__)


class Server:
    def __init__(self, controller: Controller) -> None:
        self._controller = controller
        self._listener: asyncio.Server | None = None
        self._limits = ConnectionLimits()
        self._shared_socket = SharedSocket(self._accept)
        self._membership = Membership()
        controller.on_reloaded = self.listen_for_members
        controller.reports.run_command = JobCommands(controller).answer
        self._numbers = itertools.count(1)
        self._agents = {os.environ.get("SSH_AUTH_SOCK")}
        self._sessions: dict[asyncio.Task[None], str | None] = {}
        """Each connection's task, and the operation that it is in."""

    async def listen(self) -> None:
        """Also called again if something has removed the socket."""
        path = self._controller.socket_path
        if self._listener is not None:
            self._listener.close()
        os.makedirs(os.path.dirname(path), mode=0o700, exist_ok=True)
        with suppress(FileNotFoundError):
            os.unlink(path)
        sock = socket.socket(socket.AF_UNIX)
        sock.bind(path)
        os.chmod(path, 0o600)
        self._listener = await asyncio.start_unix_server(self._accept, sock=sock, backlog=1024, limit=2**16)
        await self.listen_for_members()

    async def listen_for_members(self) -> None:
        access = self._controller.engine.cluster.access
        self._controller.sharing_fault = await self._shared_socket.listen(access.socket if access else None)

    async def stop_listening(self) -> None:
        """Every call in progress is told so, except those of `down`, which are answered last."""
        with suppress(FileNotFoundError):
            os.unlink(self._controller.socket_path)
        if self._listener is not None:
            self._listener.close()
        self._shared_socket.close()
        others = [task for task, doing in self._sessions.items() if doing != "down"]
        for task in others:
            task.cancel()
        await asyncio.gather(*others, return_exceptions=True)

    async def answer_down(self) -> None:
        self._controller.stopped.set()
        if self._sessions:
            await asyncio.wait(self._sessions, timeout=2)

    def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        task = asyncio.get_running_loop().create_task(self._serve(reader, writer))
        self._sessions[task] = None
        task.add_done_callback(self._sessions.pop)

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        task, number, uploaded = asyncio.current_task(), next(self._numbers), False
        assert task is not None
        uid = peer_uid(writer.get_extra_info("socket"))
        user = user_name(uid)
        try:
            while not self._controller.stopped.is_set():
                self._limits.touch(uid, writer.transport)
                header_size, blob_size = LENGTHS.unpack(await reader.readexactly(LENGTHS.size))
                if header_size + blob_size > MAX_CALL_BYTES:
                    writer.write(frame(_failure(InputError(f"A call may be {MAX_CALL_BYTES >> 20} MB at most."))))
                    return
                with self._limits.holding(uid, writer.transport, header_size + blob_size):
                    call = msgspec.json.decode(await reader.readexactly(header_size), type=Request)
                    blob = await reader.readexactly(blob_size)
                caller = Caller(user, number, blob)
                uploaded = uploaded or bool(blob_size) or call.operation == "missing_content"
                self._sessions[task] = call.operation
                writer.write(frame(await self._answer(call, caller, uid), caller.reply_blob))
                self._sessions[task] = None
                if caller.stream:
                    stream, ending = caller.stream
                    with ending:
                        await relay(stream, reader, writer, partial(self._limits.touch, uid, writer.transport))
                    return
                del call, caller, blob  # An idle connection must not keep them in memory.
                with self._limits.holding(uid, writer.transport, writer.transport.get_write_buffer_size()):
                    await writer.drain()
                await asyncio.sleep(0)  # Calls that were sent ahead would otherwise keep the loop to themselves.
        except asyncio.CancelledError:
            writer.write(frame(STOPPED))
        except (asyncio.IncompleteReadError, ConnectionError, msgspec.DecodeError, UnicodeError, RecursionError):
            pass  # The client has gone, or is no client of ours.
        finally:
            writer.close()
            self._limits.forget(uid, writer.transport)
            self._controller.subscribers.connection_closed(number)
            if uploaded:
                self._controller.content.discard_partial(number)

    async def _answer(self, call: Request, caller: Caller, uid: int) -> Reply:
        try:
            await self._identify(caller, uid)
            if call.protocol != PROTOCOL and call.operation != "down":
                raise Refused("The controller is of another version. Run `workbench down` and try again; tasks go on.")
            if caller.runs_controller:
                self._adopt_agent(call.agent)
            if call.alias is not None:
                if self._controller.engine.cluster.access is not None:
                    raise Refused("In a shared lab, everyone goes by the name of their account.")
                caller.user = check_user(call.alias)
            result = await perform(self._controller, caller, call.operation, call.arguments)
            return Reply(msgspec.Raw(msgspec.json.encode(result)))
        except WorkbenchError as error:
            return _failure(error)
        except Exception as error:
            log.exception("%s failed", call.operation)
            return _failure(WorkbenchError(f"The controller hit a fault ({error!r}); its log has the details."))

    async def _identify(self, caller: Caller, uid: int) -> None:
        """On every call, so that a change to the group or the cluster file reaches open connections too."""
        lab = self._controller.engine.cluster
        await self._membership.check(lab, uid, caller.user)
        caller.admins, caller.runs_controller = admins_of(lab), uid == os.getuid()
        caller.is_admin = caller.runs_controller or caller.user in caller.admins

    def _adopt_agent(self, path: str | None) -> None:
        if path and path != os.environ.get("SSH_AUTH_SOCK") and "\0" not in path and os.path.exists(path):
            os.environ["SSH_AUTH_SOCK"] = path
            # Two terminals with agents of their own must not make each command a failed login.
            self._controller.links.retry_all(even_if_refused=path not in self._agents)
            self._agents.add(path)


def _failure(error: WorkbenchError) -> Reply:
    conflict = (error.leases, error.earliest_start) if isinstance(error, Conflict) else None
    name = next(kind.__name__ for kind in type(error).__mro__ if kind.__name__ in ERRORS or kind is WorkbenchError)
    return Reply(
        error="Conflict" if conflict else name, message=str(error).encode(errors="replace").decode(), conflict=conflict
    )
