"""The tabs that describe a job, or a task of one."""

import re
import shlex
from datetime import datetime

from workbench.client.client import Client
from workbench.formats.job.options import OPTIONS, JobOption
from workbench.formats.text.hostnames import compress
from workbench.formats.text.units import format_bytes, format_duration
from workbench.protocol.views import Event, Job, Task
from workbench.tui import cells
from workbench.tui.cells import Cell
from workbench.tui.details.pane import Facts

HISTORY_EVENTS = 200
_IN_THE_SUMMARY = ("name", "cpus", "mem", "gpus", "time", "role", "nice")


def job_id(work: Job | Task) -> int:
    return work.job if isinstance(work, Task) else work.id or 0


def logged_task(work: Job | Task) -> str:
    """The task whose log stands for the row: of an array, the first that failed, else the first."""
    if isinstance(work, Task):
        return work.id
    if work.failed_task:
        return work.failed_task
    starts = re.findall(r"(?:^|,)\s*([0-9]+)", work.array or "")
    return f"{work.id}.{min(map(int, starts), default=0)}"


def fetch_why(client: Client, work: Job | Task) -> Facts:
    why = client.why(job_id(work))
    reason = cells.short_times(work.reason or (why.reason if work.state == why.state else None) or "")
    facts: list[tuple[Cell, Cell | None]] = [(cells.state(work.state), reason or cells.muted("nothing holds it up"))]
    if isinstance(work, Task) and work.state != "waiting":
        return facts
    if isinstance(work, Job) and work.advice:
        facts.append(("Advice", work.advice))
    if why.expected_start:
        wait = cells.span(-cells.seconds_between(why.expected_start))
        facts.append(("Expected start", f"{cells.clock(why.expected_start)}, in {wait}"))
    for obstacle in why.obstacles:
        hosts = (f"  {compress(obstacle.hosts)}", "muted")
        facts.append((cells.count(len(obstacle.hosts), "host"), [(cells.short_times(obstacle.reason), "text"), hosts]))
    return facts


def fetch_history(client: Client, work: Job | Task) -> Facts:
    events = list(client.events(job=job_id(work), limit=HISTORY_EVENTS))
    own = [event for event in events if isinstance(work, Job) or event.task in (None, work.id)]
    return describe_events(own, cut_short=len(events) == HISTORY_EVENTS)


def describe_events(events: list[Event], *, cut_short: bool) -> Facts:
    """Newest first, so that the latest needs no scrolling."""
    facts: list[tuple[Cell, Cell | None]] = []
    for event in reversed(events):
        tone = cells.state_look(event.kind.rpartition(".")[2])[1]
        facts.append(([(f"{cells.clock(event.at)}  ", "muted"), (event.kind, tone)], cells.short_times(event.message)))
    if cut_short:
        facts.append(("…", cells.muted("`workbench events` has the earlier ones.")))
    return facts or [("", cells.muted("No events are kept for it."))]


def describe_spec(job: Job, task: Task | None = None) -> Facts:
    each = cells.resources(job.cpus, job.mem_mb, job.gpus) + (", a whole host" if job.exclusive else "")
    limit = f"for at most {format_duration(job.time_s)}" if job.time_s else "with no time limit"
    return [
        ("Job", f"{job.id} {job.name}"),
        ("Command", job.command if isinstance(job.command, str) else shlex.join(job.command)),
        ("Each task", f"{each}, {limit}"),
        ("Owner", f"{job.user}, role {job.role}" + (f", nice {job.nice}" if job.nice else "")),
        ("Submitted", cells.clock(job.submitted_at) + (f" from {job.submit_dir}" if job.submit_dir else "")),
        ("Starts in", task.workdir if task and task.workdir else job.starts_in),
        ("Sandbox", task.sandbox if task else None),
        *((each.label, _shown(each, job)) for each in OPTIONS if each.label and each.name not in _IN_THE_SUMMARY),
    ]


def _shown(option: JobOption, job: Job) -> str:
    if isinstance(value := option.value(job), datetime):
        return cells.clock(value)
    return option.text(job) + (f" ({format_bytes(job.stage_bytes)})" if option.name == "stage" and value else "")
