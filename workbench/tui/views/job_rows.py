"""How jobs and tasks look as rows."""

from workbench.formats.text.units import format_bytes
from workbench.protocol.views import ENDED_STATES, Job, Task
from workbench.tui import cells
from workbench.tui.cells import NOTHING, Cell, Line
from workbench.tui.widgets.rows import Column, Listing

Work = Job | Task

_BAR_PARTS = (
    (("succeeded",), "■", "good"),
    (("failed", "timed_out"), "×", "bad"),
    (("cancelled",), "-", "muted"),
    (("starting", "running", "suspended", "stopping"), "□", "busy"),
)
_STATE_ORDER = {name: rank for rank, name in enumerate(cells.STATES)}


def tasks_in(work: Work, *states: str) -> int:
    counts = work.counts if isinstance(work, Job) else {work.state: 1}
    return sum(counts.get(state, 0) for state in states)


def tally(job: Job) -> str:
    """Such as `3 waiting, 2 running`."""
    states = sorted(job.counts, key=lambda state: _STATE_ORDER.get(state, 0))
    return ", ".join(f"{job.counts[state]:,} {state.replace('_', ' ')}" for state in states)


def _done_share(job: Job) -> float:
    return tasks_in(job, *ENDED_STATES) / max(1, sum(job.counts.values()))


def _progress(job: Job) -> Line:
    total, done = sum(job.counts.values()), tasks_in(job, *ENDED_STATES)
    parts = [(tasks_in(job, *states), glyph, tone) for states, glyph, tone in _BAR_PARTS]
    figure = f"{done}/{total}" if total < 1000 else f"{done * 100 // total}%"
    return [*cells.bar(parts, total, 8), (f" {figure}", "text" if total > 1 else "muted")]


def _job_note(job: Job) -> Line:
    if sum(job.counts.values()) == 1 or len(job.counts) == 1:
        return cells.reason(job.state, job.reason) if job.reason else [(job.comment or "", "text")]
    counts = [
        (f"{glyph}{job.counts[state]:,} ", tone) for state, (glyph, tone) in cells.STATES.items() if state in job.counts
    ]
    return [*counts, (" ", "text"), *cells.reason(job.state, job.reason)]


def _task_note(task: Task) -> Line:
    if task.staging_bytes and task.state == "starting":
        return [
            (f"copying files: {format_bytes(task.staged_bytes or 0)} of {format_bytes(task.staging_bytes)}", "busy")
        ]
    return cells.reason(task.state, task.reason)


def _time(work: Work) -> Cell:
    return cells.elapsed(work.started_at, work.ended_at)


def _by_time(work: Work) -> tuple[int, float]:
    """Work that has not started, then ended work by its length, then running work by its length."""
    if work.started_at is None:
        return 0, 0
    return (
        (1, cells.seconds_between(work.started_at, work.ended_at))
        if work.ended_at
        else (2, -work.started_at.timestamp())
    )


def _by_state(work: Work) -> int:
    return _STATE_ORDER.get(work.state, 0)


def _each(job: Job) -> Line:
    return cells.muted(cells.resources(job.cpus, job.mem_mb, job.gpus))


USER = Column[Job]("USER", 8, lambda job: job.user, lambda job: job.user, minor=1)
PARTITION = Column[Job]("PARTITION", 10, lambda job: job.partition or NOTHING, lambda job: job.partition or "", minor=1)

JOBS = Listing[Job](
    title="Jobs",
    columns=[
        Column("ID", 5, lambda job: str(job.id), lambda job: job.id, right=True, is_id=True),
        Column("NAME", 12, lambda job: job.name, lambda job: job.name.casefold(), grow=1),
        Column("STATE", 11, lambda job: cells.state(job.state), _by_state),
        Column("PROGRESS", 16, _progress, _done_share),
        USER,
        Column("ROLE", 8, lambda job: job.role, lambda job: job.role, minor=3),
        PARTITION,
        Column("EACH", 20, _each, lambda job: (job.gpus, job.cpus), minor=2),
        Column("TIME", 6, _time, _by_time, minor=1, right=True),
        Column("NOTE", 21, _job_note, grow=6),
    ],
    identify=lambda job: job.id,
    name=lambda job: f"job {job.id} {job.name}",
    words=lambda job: (
        job.id,
        job.name,
        job.state.replace("_", " "),
        job.user,
        job.role,
        job.partition,
        job.reason,
        job.comment,
    ),
    order=lambda job: (job.state in ENDED_STATES, -(job.id or 0)),
    empty="No jobs yet. Press {submit.new} to submit one.",
)

TASKS = Listing[Task](
    title="tasks",
    columns=[
        Column("TASK", 10, lambda task: task.id, lambda task: task.index, is_id=True),
        Column("STATE", 11, lambda task: cells.state(task.state), _by_state),
        Column("HOST", 10, lambda task: task.host or NOTHING, lambda task: task.host or "", grow=1),
        Column("TRY", 4, lambda t: str(t.attempt) if t.attempt else NOTHING, lambda t: t.attempt, right=True),
        Column(
            "STARTED", 12, lambda t: cells.clock(t.started_at), lambda t: cells.instant_order(t.started_at), minor=2
        ),
        Column("TIME", 6, _time, _by_time, right=True),
        Column(
            "EXIT",
            5,
            lambda task: NOTHING if task.exit_code is None else str(task.exit_code),
            lambda task: -1 if task.exit_code is None else task.exit_code,
            minor=1,
            right=True,
        ),
        Column("NOTE", 23, _task_note, grow=8),
    ],
    identify=lambda task: task.id,
    name=lambda task: f"task {task.id}",
    words=lambda task: (task.id, task.state.replace("_", " "), task.host, task.reason),
    order=lambda task: task.index,
    empty="This job has no tasks. Press {view.back} to go back.",
)
