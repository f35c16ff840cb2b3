"""What became of a command that ran once on every host."""

from collections.abc import Iterator, Sequence
from typing import Protocol

from workbench.model.errors import WorkbenchError
from workbench.protocol import views


class ResultSource(Protocol):
    """The part of `Client` that this needs."""

    def hosts(self) -> list[views.Host]: ...

    def tasks(self, job: int, *, all: bool) -> list[views.Task]: ...

    def logs(self, job: str, *, stderr: bool) -> Iterator[bytes]: ...


def host_results(client: ResultSource, ended: views.Job, *, with_output: bool) -> list[views.HostResult]:
    assert ended.id is not None
    tasks = {ended.each_host[task.index]: task for task in client.tasks(ended.id, all=True)}
    results = []
    for host in _asked(client.hosts(), ended.hosts):
        if (task := tasks.get(host.name)) is None:
            reason = f"unreachable: {host.reason}" if host.state == "unreachable" else "it could not take the command"
            results.append(views.HostResult(host=host.name, state="skipped", reason=reason))
            continue
        result = views.HostResult(
            host=host.name, state=task.state, task=task.id, exit_code=task.exit_code, reason=task.reason
        )
        try:
            if with_output:
                result.stdout, result.stderr = (
                    b"".join(client.logs(task.id, stderr=stderr)).decode(errors="replace") for stderr in (False, True)
                )
        except WorkbenchError as error:
            result.reason = f"its output cannot be read: {error}"
        results.append(result)
    return results


def _asked(hosts: list[views.Host], names: Sequence[str]) -> list[views.Host]:
    return [host for host in hosts if not names or host.name in names]
