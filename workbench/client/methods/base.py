"""What every method of the client stands on."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any, Self, TypeVar, cast

import msgspec

from workbench.client.connection.connection import Connection
from workbench.formats.cluster.file import find_cluster
from workbench.model.errors import InputError, Refused, WorkbenchError
from workbench.protocol import views

if TYPE_CHECKING:
    from workbench.client.output.batch_output import OutputFiles

T = TypeVar("T")
Path = str | os.PathLike[str]
Target = int | str
"""A job id, or a task as `JOB.INDEX`."""
Progress = Callable[[int, int], None]
"""Called with the bytes done and the bytes in all."""
Note = Callable[[str], None]
"""Called with what the command line would say on standard error."""
Approval = bool | Callable[[views.HostKey], bool]
"""Whether to trust unknown host keys, or a function that decides for each."""

PAGE_ROWS = 5000
LONG_POLL_S = 30.0


def new_token() -> str:
    """It makes a repeated call harmless, should the controller die between storing a change and saying so."""
    return os.urandom(12).hex()


class Base:
    def __init__(
        self,
        cluster: Path | None = None,
        *,
        start: bool = True,
        connect: str | None = None,
        remote_program: str | None = None,
        ssh_options: str | None = None,
    ) -> None:
        file, tunnel = None if cluster is None else os.fspath(cluster), None
        if connect := os.environ.get("WORKBENCH_CONNECT") if connect is None else connect:
            from workbench.client.connection.ssh_target import read_destination
            from workbench.client.connection.tunnel import Tunnel

            tunnel = Tunnel(read_destination(connect, remote_program, ssh_options), file)
        self._cluster = find_cluster(file) if tunnel is None else tunnel.cluster()
        self._connection = Connection(self._cluster, start, tunnel)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._connection.close()
        if self._connection.tunnel is not None:
            self._connection.tunnel.close()

    def _refuse_remotely(self, command: str) -> None:
        if (tunnel := self._connection.tunnel) is not None:
            raise InputError(f"`{command}` does not work through --connect. Log in to {tunnel.shown} and run it there.")

    @property
    def _writes_output(self) -> bool:
        """Whether the controller may leave a job's output files to this client."""
        return self._connection.tunnel is not None or self._cluster.access is not None

    def _output_files(self, job: views.Job) -> "OutputFiles":
        from workbench.client.output.batch_output import OutputFiles

        return OutputFiles(self._connection, self._cluster, job)

    def _call(self, operation: str, returns: type[T], *, repeatable: bool = True, **arguments: Any) -> T:
        result, _ = self._connection.call(operation, arguments, repeatable=repeatable)
        try:
            return msgspec.json.decode(result, type=returns)
        except msgspec.ValidationError as error:
            raise Refused(
                f"The controller is of another version ({error}). Run `workbench down` and try again."
            ) from None

    @contextmanager
    def _withdrawing(self, thing: str, cancel: Callable[[], str]) -> Iterator[None]:
        """The controller finishes a call whose caller has left. `cancel` repeats it with its token, to learn the id."""
        try:
            yield
        except KeyboardInterrupt:
            from workbench.client.output.status_line import StatusLine

            say, outcome = StatusLine().say, f"The {thing} may have been submitted. `workbench {thing}s` would list it."
            try:
                with suppress(WorkbenchError):
                    if self._connection.is_running():
                        say(f"Taking the {thing} back. Press Ctrl-C again to leave without waiting.")
                        outcome = cancel()
            finally:
                say(outcome)
            raise

    def _pages(self, operation: str, returns: type[list[T]], **arguments: Any) -> list[T]:
        rows: list[T] = []
        while True:
            after = str(cast(Any, rows[-1]).id) if rows else None
            page = self._call(operation, returns, after=after, limit=PAGE_ROWS, **arguments)
            rows += page
            if len(page) < PAGE_ROWS:
                return rows
