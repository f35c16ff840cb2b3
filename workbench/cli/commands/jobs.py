"""The commands that act on jobs once they are queued."""

import contextlib
import time
from collections import Counter
from typing import Annotated

import typer

from workbench.cli import output
from workbench.cli.options import Json, Name, State, Target, Targets, complete_jobs, connect, job_id, target
from workbench.client.client import Client
from workbench.client.output.job_logs import last_words
from workbench.client.output.status_line import StatusLine
from workbench.formats.text.located_values import Node
from workbench.formats.text.sanitize import plain, quoted
from workbench.formats.text.units import format_bytes
from workbench.protocol import views

REFRESH_S = 0.5
MOST_FAILURES_QUOTED = 3


def wait(
    context: typer.Context,
    jobs: Annotated[list[str], typer.Argument(metavar="JOB...", autocompletion=complete_jobs)],
    timeout: Annotated[
        str | None, typer.Option("--timeout", metavar="DURATION", help="Give up after this long. The jobs go on.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Wait for jobs to end.

    The exit status is 0 only if all of them succeeded.

    Examples:
      workbench wait 12 13 --timeout 2h
    """
    ids = list(dict.fromkeys(map(job_id, jobs)))
    timeout_s = float("inf") if timeout is None else Node(timeout, "timeout").duration()
    client = connect(context)
    with StatusLine() as status:
        found = _await_jobs(client, ids, time.monotonic() + timeout_s, status)
    if as_json:
        output.print_json(found)
    if any(map(_is_pending, found)):
        output.note(f"Gave up waiting after {timeout}.")
    unsuccessful = [job for job in found if job.state != "succeeded"]
    for place, job in enumerate(unsuccessful):
        for line in [output.outcome(job), *(last_words(client, job) if place < MOST_FAILURES_QUOTED else ())]:
            output.note(line)
    if unsuccessful:
        raise typer.Exit(1)


def _await_jobs(client: Client, ids: list[int], deadline: float, status: StatusLine) -> list[views.Job]:
    found = {job: client.show(job) for job in ids}
    while live := [job for job in ids if _is_pending(found[job])]:
        left_s = deadline - time.monotonic()
        if left_s <= 0:
            break
        if status.visible:
            counts = sum((Counter(job.counts) for job in found.values()), Counter[str]())
            ended = sum(counts[state] for state in views.ENDED_STATES)
            status.draw(f"{ended:,}/{counts.total():,}", ended, counts.total(), output.counts(counts))
        with contextlib.suppress(TimeoutError):
            found[live[0]] = client.wait(live[0], timeout=min(left_s, REFRESH_S) if status.visible else left_s)
            if not status.visible and time.monotonic() < deadline:
                continue
        found |= {job: client.show(job) for job in live}
    return list(found.values())


def cancel(
    context: typer.Context,
    jobs: Annotated[list[str] | None, typer.Argument(metavar="[JOB[.INDEX]]...", autocompletion=complete_jobs)] = None,
    user: Annotated[
        list[str] | None, typer.Option("--user", "-u", metavar="USER", help="All of this user's jobs. Repeatable.")
    ] = None,
    state: State = None,
    name: Name = None,
    as_json: Json = False,
) -> None:
    """Stop jobs or single tasks, with all their processes.

    Examples:
      workbench cancel 12 13.7
      workbench cancel --user ada --state waiting
    """
    found = connect(context).cancel(*map(target, jobs or ()), user=user or None, state=state or None, name=name)
    _print_changed(found, as_json)
    if not found:
        output.note("No live job matches, so nothing was cancelled.")


def hold(context: typer.Context, jobs: Targets, as_json: Json = False) -> None:
    """Keep tasks that have not started from starting."""
    _print_changed(connect(context).hold(*map(target, jobs)), as_json)


def release(context: typer.Context, jobs: Targets, as_json: Json = False) -> None:
    """Let held tasks start."""
    _print_changed(connect(context).release(*map(target, jobs)), as_json)


def retry(context: typer.Context, jobs: Targets, as_json: Json = False) -> None:
    """Queue again the tasks that failed, timed out or were cancelled."""
    _print_changed(connect(context).retry(*map(target, jobs)), as_json)


def collect(
    context: typer.Context,
    job: Target,
    folder: Annotated[str, typer.Argument(metavar="[DIR]", show_default=False)] = ".",
    patterns: Annotated[
        list[str] | None,
        typer.Option("--collect", metavar="GLOB", help="Copy these in place of what the job named. Repeatable."),
    ] = None,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Keep the copy current until the job ends.")] = False,
    as_json: Json = False,
) -> None:
    """Copy a job's results into a folder, and print their paths.

    The folder is this one unless you name another. Each task of an array gets a subfolder, named by its index.

    Examples:
      workbench collect 12 results
      workbench collect 13.7 --collect 'out/**/*.png'
      workbench collect 14 logs --follow --collect runs
    """
    with StatusLine() as status:
        if follow and status.visible:
            status.say(f"Keeping {folder or '.'} current until job {target(job)} ends. Ctrl-C stops only the copying.")
        paths = connect(context).collect(
            target(job),
            folder or ".",
            collect=patterns or (),
            progress=status.transfer("Collecting"),
            note=status.say,
            follow=follow,
        )
    if as_json:
        output.print_json(paths)
    elif paths:
        print("\n".join(map(plain, paths)))
    if not paths:
        raise typer.Exit(1)


def files(
    context: typer.Context,
    job: Target,
    path: Annotated[str, typer.Argument(metavar="[PATH]", show_default=False)] = ".",
    as_json: Json = False,
) -> None:
    """List the files where a task runs or ran, or those under a folder or a pattern there.

    Examples:
      workbench files 12
      workbench files 13.7 'out/*.pt'
    """
    problems: list[str] = []
    found = connect(context).files(target(job), path, note=problems.append)
    columns: output.Columns[views.TaskFile] = {
        "TASK": lambda file: file.task,
        "SIZE": lambda file: format_bytes(file.size),
        "MODIFIED": lambda file: output.when(file.modified_at),
        "PATH": lambda file: file.path,
    }
    is_narrowed = path not in ("", ".")
    empty = f"No file of job {job} matches {quoted(path)}." if is_narrowed else f"Job {job} has no files."
    output.report(found, columns, as_json=as_json, if_empty=empty)
    for problem in problems:
        output.note(problem)
    if problems or (is_narrowed and not found):
        raise typer.Exit(1)


def _print_changed(jobs: list[views.Job], as_json: bool) -> None:
    if as_json:
        output.print_json(jobs)
    for job in jobs:
        for note in job.notes:
            output.note(note)
        if not as_json:
            print(plain(output.outcome(job)))


def _is_pending(job: views.Job) -> bool:
    return job.state not in views.ENDED_STATES or job.returning_output
