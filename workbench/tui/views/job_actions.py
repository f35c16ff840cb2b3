"""What can be done to jobs and to single tasks."""

from collections.abc import Callable, Sequence

from workbench.client.client import Client
from workbench.protocol.views import Job
from workbench.tui import cells
from workbench.tui.actions import RowAction
from workbench.tui.cells import Line
from workbench.tui.dialogs.confirm import Question
from workbench.tui.views.job_rows import Work, tally, tasks_in

RETRYABLE = ("failed", "timed_out", "cancelled")
_STARTED = ("starting", "running", "suspended")
_QUEUED = ("held", "waiting")


def _noun(rows: Sequence[Work]) -> str:
    return "job" if isinstance(rows[0], Job) else "task"


def _calling(method: Callable[..., object], done: str) -> Callable[[Client, Sequence[Work]], str]:
    def perform(client: Client, rows: Sequence[Work]) -> str:
        method(client, *(row.id for row in rows))
        return (
            f"{done} {_noun(rows)} {rows[0].id}."
            if len(rows) == 1
            else f"{done} {cells.count(len(rows), _noun(rows))}."
        )

    return perform


def _subject(row: Work) -> Line:
    if isinstance(row, Job):
        return [(f"{row.id}  {row.name}  ", "text"), (tally(row), "muted")]
    return [(f"{row.id}  ", "text"), (row.state + (f" on {row.host}" if row.host else ""), "muted")]


def _ask_cancel(rows: Sequence[Work]) -> Question:
    started, queued = (sum(tasks_in(row, *states) for row in rows) for states in (_STARTED, _QUEUED))
    effects = [f"stops {cells.count(started, 'running task')}"] * bool(started)
    effects += [f"takes {cells.count(queued, 'task')} off the queue"] * bool(queued)
    what = cells.count(len(rows), _noun(rows))
    return Question(f"Cancel {what}?", list(map(_subject, rows)), f"This {' and '.join(effects)}.", f"Cancel {what}")


def _ask_release(rows: Sequence[Work]) -> Question:
    held, what = cells.count(sum(tasks_in(row, "held") for row in rows), "task"), cells.count(len(rows), _noun(rows))
    return Question(f"Release {what}?", list(map(_subject, rows)), f"This lets {held} start.", f"Release {what}")


def _has(*states: str) -> Callable[[Work], bool]:
    return lambda work: tasks_in(work, *states) > 0


JOB_ACTIONS = (
    RowAction[Work](
        "jobs.cancel",
        "x",
        "cancel",
        "cancel, after asking",
        _has(*_STARTED, *_QUEUED),
        _calling(Client.cancel, "Cancelled"),
        _ask_cancel,
    ),
    RowAction[Work]("jobs.hold", "h", "hold", "hold what waits", _has("waiting"), _calling(Client.hold, "Held")),
    RowAction[Work](
        "jobs.release",
        "u",
        "release",
        "release what is held",
        _has("held"),
        _calling(Client.release, "Released"),
        _ask_release,
    ),
    RowAction[Work](
        "jobs.retry",
        "r",
        "retry",
        "retry what did not succeed",
        _has(*RETRYABLE),
        _calling(Client.retry, "Retrying"),
    ),
)
