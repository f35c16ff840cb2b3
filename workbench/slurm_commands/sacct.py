"""`sacct`."""

import re
import time
from collections.abc import Callable, Sequence
from datetime import datetime, timedelta

from workbench.slurm_commands import columns, rows, spelling
from workbench.slurm_commands.invocation import Failure, Invocation, Options
from workbench.slurm_commands.rows import Row
from workbench.slurm_commands.spelling import account_ids, cpu_span, instant, span
from workbench.slurm_commands.squeue import priority

_OPTIONS = (
    "A:accounts+ a:allusers L:allclusters X:allocations array b:brief M:clusters+ delimiter= D:duplicates E:endtime= "
    "o:format+ fields+ e:helpformat j:jobs+ local l:long name+ noconvert N:nodelist= n:noheader p:parsable P:parsable2 "
    "r:partition+ q:qos+ S:starttime= s:state+ u:user+ uid+ units="
)
_BRIEF = "JobID,State,ExitCode"
_DEFAULT = "JobID,JobName,Partition,Account,AllocCPUS,State,ExitCode"
_LONG = "JobID,JobIDRaw,JobName,Partition,MaxRSS,NTasks,AllocCPUS,Elapsed,State,ExitCode,ReqMem,ReqTRES,AllocTRES"
_LONG += ",TRESUsageInMax,TRESUsageInTot"
_NOT_MEASURED = (
    "AveRSS MaxRSSTask MaxVMSize AveVMSize MaxPages AvePages MinCPU MaxDiskRead MaxDiskWrite AveDiskRead AveDiskWrite "
    "UserCPU SystemCPU"
)
"""These stay empty, as in a Slurm that gathers nothing, so that a script's closing report does not fail its job."""
_UNITS_S = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}
_TRES = "billing cpu gres/gpu mem node"


class Entry(Row):
    """An allocation, or its one step, which holds what was measured."""

    __slots__ = ("step",)

    def __init__(self, row: Row, step: str = "") -> None:
        super().__init__(row.job, row.part)
        self.step = step
        if self.state in (
            "CONFIGURING",
            "COMPLETING",
        ):  # Accounting has neither, and submitit takes the first for an end.
            self.state = {"waiting": "REQUEUED", "cancelled": "CANCELLED"}.get(row.part.fate or "", "RUNNING")
        if step and (self.state in ("TIMEOUT", "REQUEUED", "NODE_FAIL") or row.part.code == "signal"):
            self.state = "CANCELLED"

    @property
    def exit_text(self) -> str:
        status = self.part.exit_code or 0
        return (
            f"0:{status - 128}"
            if self.step and self.state == "CANCELLED" and status > 128
            else "{}:{}".format(*self.exit)
        )

    def usage(self, unit: str) -> str:
        part = self.part
        amounts = {
            "cpu": None if part.cpu_s is None else span(part.cpu_s),
            "gres/gpumem": part.peak_gpu_mem_mb and spelling.size(part.peak_gpu_mem_mb, unit),
            "gres/gpuutil": None if part.gpu_utilisation is None else round(part.gpu_utilisation),
            "mem": part.peak_mem_mb and spelling.size(part.peak_mem_mb, unit),
        }
        return ",".join(f"{name}={value}" for name, value in amounts.items() if value is not None)


def _report(run: Invocation, unit: str) -> columns.Report[Entry]:
    def of_job(value: Callable[[Entry], object]) -> Callable[[Entry], object]:
        return lambda row: "" if row.step else value(row)

    def of_step(value: Callable[[Entry], object]) -> Callable[[Entry], object]:
        return lambda row: value(row) if row.step else ""

    def peak(row: Entry) -> str:
        return "" if row.part.peak_mem_mb is None else spelling.size(row.part.peak_mem_mb, unit or "K")

    def waited_s(row: Entry) -> float:
        return (row.part.started_at or row.part.ended_at or time.time()) - (row.eligible or time.time())

    return {
        "Account": (10, lambda row: row.job.role),
        "AllocCPUS": (10, lambda row: row.cpus),
        "AllocNodes": (10, lambda row: row.job.nodes * bool(row.part.hosts)),
        "AllocTRES": (10, lambda row: row.tres(_TRES[8:] if row.step else _TRES, unit) * bool(row.part.hosts)),
        "AveCPU": (10, of_step(lambda row: "" if row.part.cpu_s is None else span(row.part.cpu_s / (row.tasks or 1)))),
        "Cluster": (10, lambda _: run.site.name),
        "Comment": (14, of_job(lambda row: row.job.comment or "")),
        "Constraints": (19, of_job(lambda row: row.job.features)),
        "CPUTime": (10, lambda row: span(row.elapsed_s * row.cpus)),
        "CPUTimeRAW": (10, lambda row: row.elapsed_s * row.cpus),
        "DerivedExitCode": (15, of_job(lambda _: "0:0")),
        "Elapsed": (10, lambda row: span(row.elapsed_s)),
        "ElapsedRaw": (10, lambda row: row.elapsed_s),
        "Eligible": (19, lambda row: instant(row.part.started_at if row.step else row.eligible, "Unknown")),
        "End": (19, lambda row: instant(row.part.ended_at, "Unknown")),
        "ExitCode": (8, lambda row: row.exit_text),
        "GID": (6, of_job(lambda row: account_ids(row.job.user)[2])),
        "Group": (9, of_job(lambda row: account_ids(row.job.user)[1])),
        "JobID": (-12, lambda row: row.id + f".{row.step}" * bool(row.step)),
        "JobIDRaw": (-12, lambda row: f"{row.part.id}" + f".{row.step}" * bool(row.step)),
        "JobName": (10, lambda row: "batch" if row.step == "batch" else row.job.name),
        "MaxRSS": (10, of_step(peak)),
        "MaxRSSNode": (10, of_step(lambda row: row.nodelist * (row.job.nodes == 1 and bool(peak(row))))),
        "NCPUS": (10, lambda row: row.cpus),
        "NNodes": (8, lambda row: row.job.nodes),
        "NodeList": (15, lambda row: row.nodelist or "None assigned"),
        "NTasks": (8, of_step(lambda row: 1 if row.step == "batch" else row.tasks)),
        "Partition": (10, of_job(lambda row: row.job.partition)),
        "Planned": (10, of_job(lambda row: span(waited_s(row)))),
        "Priority": (10, of_job(priority)),
        "QOS": (10, of_job(lambda row: row.field("qos", "normal"))),
        "Reason": (22, of_job(lambda row: "None" if row.part.started_at else row.reason)),
        "ReqCPUS": (8, lambda row: row.cpus),
        "ReqMem": (10, of_job(lambda row: spelling.size(row.job.mem_mb * row.job.nodes, unit))),
        "ReqNodes": (8, lambda row: row.job.nodes),
        "ReqTRES": (10, of_job(lambda row: row.tres(_TRES, unit))),
        "Reservation": (20, of_job(lambda row: row.job.within or "")),
        "Reserved": (10, of_job(lambda row: span(waited_s(row)))),
        "Restarts": (8, of_job(lambda row: row.part.restarts)),
        "Start": (19, lambda row: instant(row.part.started_at, "None" if row.has_ended else "Unknown")),
        "State": (10, lambda row: row.state),
        "StdErr": (20, of_job(lambda row: row.output_pattern("std_err"))),
        "StdOut": (20, of_job(lambda row: row.output_pattern("std_out"))),
        "Submit": (19, lambda row: instant(row.part.started_at if row.step else row.job.submitted_at)),
        "Timelimit": (10, of_job(lambda row: span(row.limit_s))),
        "TimelimitRaw": (10, of_job(lambda row: row.limit_s // 60 if row.limit_s else "UNLIMITED")),
        "TotalCPU": (10, lambda row: cpu_span(row.part.cpu_s)),
        **dict.fromkeys(
            ("TRESUsageInAve", "TRESUsageInMax", "TRESUsageInTot"), (14, of_step(lambda row: row.usage(unit)))
        ),
        "UID": (6, of_job(lambda row: account_ids(row.job.user)[0])),
        "User": (9, of_job(lambda row: row.job.user)),
        "WCKey": (10, of_job(lambda row: row.field("wckey", ""))),
        "WorkDir": (20, of_job(lambda row: row.job.workdir or "")),
        **dict.fromkeys(_NOT_MEASURED.split(), (10, lambda _: "")),
    }


def sacct(run: Invocation, words: Sequence[str]) -> int:
    options, rest = run.read_options(words, _OPTIONS)
    if rest:
        raise run.error(f"Unknown arguments: {' '.join(rest)}")
    unit = options.get("units", "M" * ("noconvert" in options))[:1].upper()
    if unit not in "KMGTP":
        raise run.error(f"Invalid unit type '{unit}'. Possible options are 'KMGTP'")
    report = _report(run, unit)
    if "helpformat" in options:
        names = sorted(report, key=str.lower)
        run.print(*("".join(f"{name:20}" for name in names[first : first + 4]) for first in range(0, len(names), 4)))
        return 0
    wanted = ",".join(
        [_BRIEF * ("brief" in options), _LONG * ("long" in options), *map(options.get, _FORMATS, ("", ""))]
    )
    fields = re.findall(r"[^,\s]+", wanted) or re.findall(r"[^,\s]+", run.env.get("SACCT_FORMAT") or _DEFAULT)
    columns.print_report(run, options, fields, report, _chosen(run, options))
    return 0


_FORMATS = ("format", "fields")


def _chosen(run: Invocation, options: Options) -> list[Entry]:
    if (ids := rows.read_ids(options.get("jobs", ""))) is None:
        raise Failure(f"sacct: fatal: Bad job/step specified: {options['jobs']}")
    try:
        states = rows.read_states(options.items_of("state"))
    except KeyError as error:
        raise Failure(f"sacct: fatal: unrecognized job state value '{error.args[0]}'") from None
    now = time.time()
    start = _read_time(options["starttime"]) if "starttime" in options else None
    end = _read_time(options["endtime"]) if "endtime" in options else start if states and not ids else None
    if start is None:
        start = 0 if ids else now if states else _read_time("midnight")
    users = run.users(options) | run.users(options, "uid")
    if not users and not ids and "allusers" not in options:
        users = frozenset([run.site.user])
    found = rows.fetch(run, ids, start, users, frozenset(options.items_of("name"))).rows
    found = rows.matching(found, options, run.hosts(options), "accounts")
    if "array" in options:
        found = rows.task_by_task(run, found)
    steps = dict(re.findall(r"([0-9_]+)\.(\w+)", options.get("jobs", "")))
    entries = []
    for entry in map(Entry, found):
        if (end is not None and int(entry.job.submitted_at) > end) or (
            states and not _was_in(entry, states, start, end)
        ):
            continue
        step, named = "batch" if entry.job.is_batch else "0", steps.get(entry.id)
        entries += [entry] * (named is None)
        if entry.part.started_at and "allocations" not in options and named in (None, step):
            entries.append(Entry(entry, step))
    return entries


def _was_in(entry: Entry, states: frozenset[str], start: float, end: float | None) -> bool:
    """At some time of the period."""
    started, ended, end = entry.part.started_at, entry.part.ended_at, time.time() if end is None else end
    if start and "PENDING" in states and (started or ended or end) >= start:
        return True
    if start and "RUNNING" in states and started and started <= end:
        return True
    return entry.state in states and int(ended or 0) <= end


def _read_time(text: str) -> float:
    """Unlike a time to begin at, one without a date is today's even if it has passed."""
    word, now = text.strip().lower(), datetime.now().astimezone().replace(tzinfo=None)
    midnight = now.replace(hour=0, minute=0, second=0, microsecond=0)
    if shift := re.fullmatch(r"now(?:([+-][0-9]{1,9})\s*(?:(s)ec|(m)in|(h)our|(d)ay|(w)eek|$)[a-z]*)?", word):
        return time.time() + int(shift[1] or 0) * _UNITS_S["".join(filter(None, shift.groups()[1:])) or "s"]
    if (
        hours := {"midnight": 0, "today": 0, "noon": 12, "fika": 15, "teatime": 16, "tomorrow": 24}.get(word)
    ) is not None:
        return (midnight + timedelta(hours=hours)).timestamp()
    dates = ("%Y-%m-%d", "%m/%d/%y", "%m.%d.%y", "%m%d%y", "%m/%d", "%m.%d", "%m%d")
    clocks = ("%H:%M", "%H:%M:%S", "%I:%M%p", "%I:%M:%S%p")
    shapes = [*clocks, *(date + mark + clock for date in dates for mark in "t-" for clock in clocks), *dates]
    for shape in (each for each in shapes if each != "%m%d%y" or len(word) == 6):
        lead = "" if "%y" in shape.lower() else "%Y " if "%d" in shape else "%Y-%m-%d "
        try:
            return datetime.strptime(now.strftime(lead) + word, lead + shape).timestamp()
        except (ValueError, OverflowError):
            continue
    raise Failure(f"Invalid time specification (pos=0): {text}")
