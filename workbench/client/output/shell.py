"""The client's end of `workbench shell` and `attach`: wait for the task, then join this process's streams to it."""

import os
import signal
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress

from workbench.client.connection.connection import Connection, new_token
from workbench.client.output.exit_status import exit_code, standing
from workbench.client.output.follow import JobSource, follow_job
from workbench.client.output.forward import forwarding
from workbench.client.output.signals import handling
from workbench.client.output.status_line import StatusLine
from workbench.client.output.terminal import DETACH_NAME, Ending, Terminal, beat_s, write_all
from workbench.formats.job.variables import read_env
from workbench.formats.text.located_values import from_python
from workbench.formats.text.sanitize import plain
from workbench.model.errors import InputError, Refused, WorkbenchError
from workbench.model.wording import listed
from workbench.protocol import calls, views
from workbench.protocol.streams import Entry, Place

_POLL_S = 30.0
_STARTING_S = 2.0
_HUNG_UP = 128 + signal.SIGHUP


def read_patience(given: float | str | None) -> float:
    patience_s = 30 if given is None else from_python(given, "patience").duration()
    if not 1 <= patience_s <= 3600:
        raise InputError("--patience is from 1s to 1h.")
    return patience_s


def read_guest_env(flags: Mapping[str, object]) -> dict[str, str]:
    for name, value in flags.items():
        if name != "env" and value not in (None, [], ()):
            flag = "--" + name.strip("_").replace("_", "-")
            raise InputError(
                f"A shell inside a job has what that job has, so it takes no {flag}. Leave out one of them."
            )
    return read_env(from_python(flags["env"], "env")) if flags.get("env") else {}


def attach(client: JobSource, way: Connection, job: views.Job) -> int:
    way.call(calls.Results(job.id or 0, limit=0))  # It asks for nothing, and is refused for another member's job.
    if job.shell == "kept":
        return Shell(way, job, read_patience(None), is_new=False, has_command=False).run()
    if job.shell:
        other = "" if job.ended_at else f" `workbench shell --job {job.id}` opens another beside it."
        raise Refused(f"Job {job.id} is a shell without --keep, so it stays with the terminal that opened it.{other}")
    # An admin's client must not write where a member chose.
    ended = follow_job(client, job, cancels=False, collects=job.user == way.call(calls.Status()).user)
    if ended.state != "succeeded":
        StatusLine().say(standing(ended.id, ended.state, ended.reason))
    return exit_code(ended)


def await_running(connection: Connection, target: str, say: Callable[[str], None] | None = None) -> Place:
    """Without `say`, to which it would tell that it waits, it only waits for a task that is about to run."""
    place = connection.call(calls.Locate(target))
    if place.obstacle == "not_running":
        place = connection.call(calls.Locate(target, _STARTING_S, "not_running"))
    if say and place.obstacle == "not_running":
        say(f"{place.problem}. Waiting for it to run; Ctrl-C gives up.")
        while place.obstacle == "not_running":
            place = connection.call(calls.Locate(target, _POLL_S, "not_running"))
    if place.obstacle:
        raise Refused(f"{place.problem}, so there is nothing to enter.")
    return place


def enter(
    way: Connection, target: str, command: Sequence[str] | str | None, env: Mapping[str, str], patience_s: float
) -> int:
    """Run a shell or a command inside a task, and return its exit status. The task goes on."""
    say, is_pty = StatusLine().say, _wants_pty(has_command=bool(command))
    entry = Entry(command if isinstance(command, str) else list(command or ()) or None, dict(env))
    with closing(way.another(start=way.may_start)) as connection, _leaving_on_signals():
        place = await_running(connection, target, say)
        terminal = Terminal(connection, calls.OpenTerminal(place.task, new_token(), entry), patience_s, is_pty=is_pty)
        terminal.connect()
        if is_pty and not command:
            say(f"This shell is inside job {target}, on {place.host}. Leaving it leaves the job running.")
        if terminal.run() != "exited":
            place = connection.call(calls.Locate(place.task, _STARTING_S))
            say(f"{place.problem}." if place.obstacle else f"The shell in job {target} was hung up.")
            return terminal.status or _HUNG_UP
        return terminal.status or 0


class Shell:
    """A job that is a shell. Unless it is kept, the job ends however `run` does."""

    def __init__(self, way: Connection, job: views.Job, patience_s: float, *, is_new: bool, has_command: bool) -> None:
        assert job.id is not None
        self._job = job.id
        self._view = job
        self._is_kept, self._is_new = job.shell == "kept", is_new
        self._has_joined = False
        self._patience_s = patience_s
        self._is_pty = self._is_kept or _wants_pty(has_command)
        self._connection = way.another(start=True)
        self._say = StatusLine().say

    def run(self) -> int:
        """Return the exit status, or 0 after detaching."""
        has_started = False
        with closing(self._connection), _leaving_on_signals():
            try:
                with self._showing_life():
                    has_started = self._await_start()
                    ending, status = self._converse() if has_started else ("gone", None)
            except BaseException as error:
                is_interrupt = isinstance(error, KeyboardInterrupt)
                if self._is_kept and not (is_interrupt and self._is_new and not has_started):
                    self._say_how_to_return("goes on")
                    raise
                with suppress(WorkbenchError):
                    self._connection.call(calls.Cancel([str(self._job)]))
                    if is_interrupt:
                        self._say(f"Job {self._job} is cancelled.")
                raise
            if ending not in ("detached", "taken"):
                status = self._conclude(status)
                self._point_to_changes()
                return status
            if not self._is_kept:  # Its terminal has closed.
                self._connection.call(calls.Cancel([str(self._job)]))
                return _HUNG_UP
            self._say_how_to_return("goes on" if ending == "detached" else "was attached from another terminal")
            return 0

    def _point_to_changes(self) -> None:
        """What was edited in a staged copy is on the host alone."""
        with suppress(WorkbenchError):
            is_copy = self._view.stage and self._is_pty
            found = self._connection.call(calls.ListResults(f"{self._job}.0", [])) if is_copy else []
            if paths := [file.path for results in found for file in results.files]:
                files = listed(paths, 1)
                self._say(f"The shell left {files} on its host. `workbench collect {self._job}` brings its files here.")

    def _say_how_to_return(self, fate: str) -> None:
        self._say(f"Job {self._job} {fate}. `workbench attach {self._job}` goes back to it.")

    @contextmanager
    def _showing_life(self) -> Iterator[None]:
        """Without this, the controller cancels a shell that is not kept, even one that waits or is out of reach."""
        over, sign = threading.Event(), calls.Shell(self._job, self._patience_s)

        def beat(connection: Connection) -> None:
            while not over.wait(beat_s(self._patience_s)):
                with suppress(WorkbenchError):
                    connection.call(sign)

        with ExitStack() as stack:
            if not self._is_kept:
                self._connection.call(sign)
                connection = stack.enter_context(closing(self._connection.another(start=False)))
                threading.Thread(target=beat, args=(connection,), daemon=True).start()
                stack.callback(over.set)
            yield

    def _await_start(self) -> bool:
        told, cursor, is_preparing = None, None, False
        while True:
            job = self._show(0)
            if job.state == "running" or job.state in views.ENDED_STATES:
                return job.state == "running"
            if job.state in ("waiting", "held") and job.reason not in (None, told):
                hint = " Ctrl-C cancels it." if self._is_new else " Ctrl-C leaves it waiting."
                self._say(f"Job {self._job} waits: {job.reason}." + hint * (told is None))
                told = job.reason
            if job.state == "starting" and not is_preparing:
                tasks = self._connection.call(calls.Tasks(self._job))
                if is_preparing := tasks[0].reason_code == "preparing":
                    self._say(f"{(tasks[0].reason or '').partition(': ')[0]}.")
            changes = calls.Changes(frozenset(), cursor, wait_s=beat_s(self._patience_s))
            cursor = self._connection.call(changes).cursor

    def _show(self, wait_s: float) -> views.Job:
        return self._connection.call(calls.Show(self._job, wait_s))

    def _converse(self) -> tuple[Ending, int | None]:
        target = str(self._job)
        terminal = Terminal(
            self._connection, calls.OpenTerminal(target), self._patience_s, is_pty=self._is_pty, is_kept=self._is_kept
        )
        if not terminal.connect():
            return "gone", None
        self._has_joined = True
        if self._is_pty:
            how = f"{DETACH_NAME} detaches, and `exit` ends it." if self._is_kept else "Leaving it ends the job."
            self._say(f"Job {self._job} is a shell on {terminal.host}. {how}")
        with forwarding(self._connection, self._view, _say_in_raw_mode if self._is_pty else self._say):
            return terminal.run(), terminal.status

    def _conclude(self, status: int | None) -> int:
        """Wait for the job's end, so that its resources are free when this returns."""
        job = self._show(self._patience_s)
        if status is not None and job.state not in ("timed_out", "cancelled") and job.exit_code in (None, status):
            if job.reason and job.reason_code != "exit":
                self._say(f"Job {self._job} {job.state}: {job.reason}.")
            return status
        # What the setup said before there was a shell, and the last screen of one that ended while nobody looked.
        for descriptor in (1, 2) if self._is_kept and status is None else (2,):
            with suppress(WorkbenchError):
                log = calls.ReadLog(str(job.id), stderr=descriptor == 2)
                text = self._connection.call_for_bytes(log)[1]
                if text and descriptor == 1 and self._has_joined:  # Much of it has been shown already.
                    write_all(1, b"[The shell ended while it was out of reach. This was its last screen.]\r\n")
                write_all(descriptor, text)
        self._say(f"Job {self._job} {job.state.replace('_', ' ')}" + (f": {job.reason}." if job.reason else "."))
        return exit_code(job)


def _wants_pty(has_command: bool) -> bool:
    return os.isatty(0) and (os.isatty(1) or not has_command)


def _say_in_raw_mode(message: str) -> None:
    with suppress(OSError):
        write_all(2, f"\r\n[{plain(message)}]\r\n".encode())


@contextmanager
def _leaving_on_signals() -> Iterator[None]:
    def leave(number: int, _: object) -> None:
        raise SystemExit(128 + number)

    with handling({signal.SIGHUP: leave, signal.SIGTERM: leave}):
        yield
