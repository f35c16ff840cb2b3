"""How jobs and tasks look as rows."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from workbench.formats.text.hostnames import compress
from workbench.formats.text.units import format_bytes
from workbench.protocol.views import ENDED_STATES, Activity, Job, Task
from workbench.tui import cells
from workbench.tui.cells import NOTHING, Cell, Line
from workbench.tui.hosts.names import shown, without_domain
from workbench.tui.owners import owner
from workbench.tui.widgets.rows import Column, Listing, natural

Work = Job | Task

LOW_GPU_USE = 10
"""Per cent, below which the figure stands out."""
ENDING_SOON_S = 600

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
    if total == 1 or not (job.array or job.each_host or job.options.keys() & {"grid", "params"}):
        return NOTHING
    parts = [(tasks_in(job, *states), glyph, tone) for states, glyph, tone in _BAR_PARTS]
    figure = f"{done}/{total}" if total < 1000 else f"{done * 100 // total}%"
    return [*cells.bar(parts, total, 6), (f" {figure}", "text")]


def _note(work: Work) -> Line:
    if isinstance(work, Task):
        if work.staging_bytes and work.state == "starting":
            sent = f"{format_bytes(work.staged_bytes or 0)} of {format_bytes(work.staging_bytes)}"
            return [(f"copying files: {sent}", "busy")]
    elif len(work.counts) > 1:
        counts = [
            (f"{glyph}{work.counts[state]:,} ", tone)
            for state, (glyph, tone) in cells.STATES.items()
            if state in work.counts
        ]
        return [*counts, *(cells.reason(work.state, f" {work.reason}") if work.reason else [])]
    elif work.comment and not work.reason:
        return [(work.comment, "text")]
    return cells.reason(work.state, work.reason) if work.reason else []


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


def _hosts(work: Work) -> Sequence[str]:
    return work.on_hosts if isinstance(work, Job) else [work.host] if work.host else []


def _host_names(work: Work) -> Iterable[str]:
    return (name for host in _hosts(work) for name in (host, without_domain(host)))


def _amount(job: Job, each: float, text: str) -> Cell:
    return NOTHING if not each else [(f"{job.nodes}×", "muted"), (text, "text")] if job.nodes > 1 else text


def _words(work: Work) -> list[object]:
    words: list[object] = [work.id, work.state.replace("_", " "), work.reason, *_hosts(work)]
    if isinstance(work, Task):
        return [*words, *(f"{name}={value}" for name, value in work.params.items())]
    return [*words, work.name, work.user, work.role, work.partition, work.comment]


_FIELDS: dict[str, Callable[[Work], Iterable[str | None]]] = {
    "user": lambda work: [work.user],
    "host": _host_names,
    "state": lambda work: [work.state],
}


class WorkRows:
    """The listings, and what their cells need besides the row."""

    def __init__(self) -> None:
        self.activity: dict[str, Activity] = {}
        self.drops_domains = False
        self._state = Column[Work]("STATE", 11, lambda work: cells.state(work.state), _by_state)
        self._time = Column[Work]("TIME", 6, _time, _by_time, minor=1, right=True)
        self._left = Column[Work]("LEFT", 8, self._time_left, self._by_time_left, minor=1, right=True)
        self._use = Column[Work]("USE", 8, self._use_cell, lambda work: self._load(work)[1], minor=3, right=True)
        self.host = Column[Work](
            "HOST", 11, self._host_cell, lambda work: [natural(host) for host in _hosts(work)[:1]], grow=2, minor=2
        )
        self.note = Column[Work]("NOTE", 20, _note, grow=5)
        self.host_or_note = Column[Work]("NOTE, HOST", 12, self._note_and_host, grow=5)
        """In place of the two on a narrow screen."""
        self.user = Column[Job]("USER", 6, lambda job: [owner(job.user)], lambda job: job.user, grow=2, minor=1)
        self.partition = Column[Job](
            "PARTITION", 9, lambda job: job.partition or NOTHING, lambda job: job.partition or "", grow=1, minor=5
        )

    def _host_cell(self, work: Work) -> Cell:
        hosts = [shown(host, self.drops_domains) for host in _hosts(work)[:1000]]
        return compress(hosts) if hosts else NOTHING

    def _note_and_host(self, work: Work) -> Cell:
        note, hosts = _note(work), self._host_cell(work)
        return [*note, (f"  {hosts}", "muted")] if note and isinstance(hosts, str) else note or hosts

    def _load(self, work: Work) -> tuple[str, float]:
        """Its GPUs' load, or without any, how much it uses of the CPUs that it asked for. -1 is unknown."""
        now = self.activity.get(str(work.id)) if tasks_in(work, "running") else None
        asked = work if isinstance(work, Job) else work.asked
        if now and now.gpu_utilisation is not None:
            return "gpu", now.gpu_utilisation
        return "cpu", 100 * now.cpus / asked.cpus if now and now.cpus is not None and asked and asked.cpus else -1

    def _use_cell(self, work: Work) -> Line:
        kind, load = self._load(work)
        if load < 0:
            return NOTHING
        is_low = kind == "gpu" and load < LOW_GPU_USE
        return [(kind, "muted"), (f"{'!' * is_low}{load:.0f}%".rjust(5), "warning" if is_low else "text")]

    def _time_left(self, work: Work) -> Cell:
        if work.ends_at and work.state not in ENDED_STATES:
            left_s = -cells.seconds_between(work.ends_at)
            return [(cells.span(left_s), "warning" if left_s < ENDING_SOON_S else "text")]
        if work.state == "running":
            return cells.muted("∞") if not isinstance(work, Job) or not work.time_s else NOTHING
        guess = self.activity.get(str(work.id)) if work.state == "waiting" else None
        start = work.expected_start or (guess.expected_start if guess else None)
        if (wait_s := -cells.seconds_between(start)) < 1:
            return NOTHING
        return [(f"in {'' if work.expected_start else '~'}{cells.span(wait_s)}", "accent")]

    def _by_time_left(self, work: Work) -> tuple[bool, float]:
        return work.state != "running", cells.instant_order(work.ends_at or work.expected_start)

    def jobs(self) -> Listing[Job]:
        def amount(title: str, each: Callable[[Job], float], write: Callable[..., str], minor: int) -> Column[Job]:
            return Column(
                title, 4, lambda job: _amount(job, each(job), write(each(job))), each, minor=minor, right=True
            )

        return Listing[Job](
            title="Jobs",
            columns=[
                Column("ID", 3, lambda job: str(job.id), lambda job: job.id, right=True, is_id=True),
                Column("NAME", 12, lambda job: job.name, lambda job: job.name.casefold(), grow=4),
                self._state,
                self.user,
                Column("ROLE", 8, _role, lambda job: job.role, grow=1, minor=8),
                self.partition,
                self.host,
                amount("CPU", lambda job: job.cpus, cells.number, 4),
                amount("MEM", lambda job: job.mem_mb or 0, cells.size, 7),
                amount("GPU", lambda job: job.gpus, cells.number, 1),
                self._use,
                self._time,
                self._left,
                Column("PROGRESS", 12, _progress, _done_share, minor=9),
                self.note,
                self.host_or_note,
            ],
            identify=lambda job: job.id,
            name=lambda job: f"job {job.id} {job.name}",
            words=_words,
            fields=_FIELDS,
            order=lambda job: (job.state in ENDED_STATES, -(job.id or 0)),
            is_over=lambda job: job.state in ENDED_STATES,
            is_fitted=True,
            empty="No jobs yet. Press {submit.new} to submit one.",
        )

    def tasks(self, results: Sequence[Column[Task]] = ()) -> Listing[Task]:
        """`results` are the columns of parameters and metrics, which get their room first."""
        exit_code = Column[Task](
            "EXIT",
            4,
            lambda task: NOTHING if task.exit_code is None else str(task.exit_code),
            lambda task: -1 if task.exit_code is None else task.exit_code,
            minor=3,
            right=True,
        )
        return Listing[Task](
            title="tasks",
            columns=[
                Column("TASK", 10, lambda task: task.id, lambda task: task.index, is_id=True),
                self._state,
                *results,
                self.host,
                Column("TRY", 3, lambda t: str(t.attempt) if t.attempt > 1 else NOTHING, lambda t: t.attempt, minor=3),
                replace(self._use, minor=4),
                Column("STARTED", 8, _started, lambda task: cells.instant_order(task.started_at), minor=6),
                replace(self._time, minor=2),
                replace(self._left, minor=3),
                exit_code,
                self.note,
                self.host_or_note,
            ],
            identify=lambda task: task.id,
            name=lambda task: f"task {task.id}",
            words=_words,
            fields=_FIELDS,
            order=lambda task: task.index,
            is_fitted=True,
            empty="This job has no tasks. Press {view.back} to go back.",
        )


def _role(job: Job) -> Cell:
    return NOTHING if job.role == job.user else job.role


def _started(task: Task) -> Cell:
    return cells.clock(task.started_at) if task.started_at else NOTHING
