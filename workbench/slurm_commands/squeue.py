"""`squeue`."""

import time
from collections.abc import Callable, Sequence

from workbench.slurm_commands import columns, rows, spelling
from workbench.slurm_commands.columns import Field
from workbench.slurm_commands.invocation import Failure, Invocation, Options
from workbench.slurm_commands.rows import STATE_CODES, Row
from workbench.slurm_commands.spelling import account_ids, instant, short_span

_OPTIONS = (
    "A:account+ a:all r:array o:format= O:Format= hide i:iterate= j:jobs+ local l:long M:clusters+ me n:name+ "
    "noconvert h:noheader w:nodelist= only-job-state p:partition+ P:priority q:qos+ R:reservation= S:sort= start "
    "t:states+ u:user+ users+"
)
_VARIABLES = (
    "SQUEUE_ACCOUNT:account SQUEUE_ARRAY:array SQUEUE_NAMES:name SQUEUE_PARTITION:partition SQUEUE_QOS:qos "
    "SQUEUE_SORT:sort SQUEUE_STATES:states SQUEUE_USERS:user"
)
_SHORT = "%.18i %.9P %.8j %.8u %.2t %.10M %.6D %R"
_LONG = "%.18i %.9P %.8j %.8u %.8T %.10M %.9l %.6D %R"
_START = "%.18i %.9P %.8j %.8u %.2t %.19S %.6D %20Y %R"
_TOPOLOGY = ("sockets_per_node", "cores_per_socket", "threads_per_core")
_TOP_PRIORITY = 4294901760
TRES = "cpu mem node billing gres/gpu"


def priority(row: Row) -> int:
    """As Slurm's basic one, it falls with age. It says nothing of the fair order among users."""
    return 0 if row.part.code == "held" else max(1, min(2**32 - 2, _TOP_PRIORITY - row.job.id - row.job.nice))


def dependency(row: Row) -> str:
    text = row.job.dependency
    return text.replace(",", "(unfulfilled),").replace("?", "(unfulfilled)?") + "(unfulfilled)" if text else "(null)"


def min_cpus(row: Row) -> int:
    per_task, tasks, least = (int(row.field(name, "1")) for name in ("cpus_per_task", "ntasks_per_node", "pn_min_cpus"))
    return max(least, per_task * tasks) if row.job.is_batch else row.job.cpus


def _where_or_why(row: Row) -> str:
    return f"({row.reason})" if row.state in ("PENDING", "FAILED", "TIMEOUT", "OUT_OF_MEMORY") else row.nodelist


def _left_s(row: Row) -> int | None:
    return row.limit_s and row.limit_s - row.elapsed_s


def _waited_s(row: Row) -> int:
    return int((row.part.started_at or row.part.ended_at or time.time()) - row.job.submitted_at)


FIELDS: list[Field[Row]] = [
    Field("a", "account", "ACCOUNT", lambda row: row.job.role),
    Field("b", "tres-per-node gres", "TRES_PER_NODE", Row.gres),
    Field("c", "mincpus", "MIN_CPUS", min_cpus),
    Field("d", "mintmpdisk", "MIN_TMP_DISK", lambda row: spelling.size(int(row.field("pn_min_tmp_disk", "0")))),
    Field("e", "endtime", "END_TIME", lambda row: instant(row.end, "NONE" if row.start else "N/A")),
    Field("f", "feature", "FEATURES", lambda row: row.job.features or "(null)"),
    Field("g", "groupname", "GROUP", lambda row: account_ids(row.job.user)[1]),
    Field("h", "oversubscribe", "OVER_SUBSCRIBE", lambda row: "NO" if row.job.exclusive else "OK"),
    Field("i", "jobarrayid", "JOBID", lambda row: row.id),
    Field("j", "name", "NAME", lambda row: row.job.name),
    Field("k", "comment", "COMMENT", lambda row: row.job.comment or "(null)"),
    Field("l", "timelimit", "TIME_LIMIT", lambda row: short_span(row.limit_s), is_cut=False),
    Field("m", "minmemory", "MIN_MEMORY", lambda row: spelling.size(row.stated_mem_mb)),
    Field("n", "reqnodes", "REQ_NODES", lambda row: spelling.host_list(row.job.hosts)),
    Field("o", "command", "COMMAND", lambda row: row.job.command or "(null)"),
    Field("p", "priority", "PRIORITY", lambda row: f"{priority(row) / (2**32 - 1):.14f}"),
    Field("q", "qos", "QOS", lambda row: row.field("qos", "normal")),
    Field("r", "reason", "REASON", lambda row: row.reason),
    Field("t", "statecompact", "ST", lambda row: STATE_CODES[row.state]),
    Field("u", "username", "USER", lambda row: row.job.user),
    Field("v", "reservation", "RESERVATION", lambda row: row.job.within or "(null)"),
    Field("w", "wckey", "WCKEY", lambda row: row.field("wckey")),
    Field("x", "excnodes", "EXC_NODES", lambda row: spelling.host_list(row.job.exclude)),
    Field("y", "nice", "NICE", lambda row: row.job.nice),
    Field("z", "sct", "S:C:T", lambda row: ":".join(row.field(name, "*") for name in _TOPOLOGY)),
    Field("A", "jobid", "JOBID", lambda row: row.part.id),
    Field("B", "batchhost", "EXEC_HOST", lambda row: next(iter(row.part.hosts), "n/a")),
    Field("C", "numcpus", "CPUS", lambda row: row.cpus),
    Field("D", "numnodes", "NODES", lambda row: row.job.nodes),
    Field("E", "dependency", "DEPENDENCY", dependency),
    Field("F", "arrayjobid", "ARRAY_JOB_ID", lambda row: row.job.id),
    Field("G", "groupid", "GROUP", lambda row: account_ids(row.job.user)[2]),
    Field("H", "sockets", "SOCKETS_PER_NODE", lambda row: row.field("sockets_per_node", "*")),
    Field("I", "cores", "CORES_PER_SOCKET", lambda row: row.field("cores_per_socket", "*")),
    Field("J", "threads", "THREADS_PER_CORE", lambda row: row.field("threads_per_core", "*")),
    Field("K", "arraytaskid", "ARRAY_TASK_ID", lambda row: row.array_index),
    Field("L", "timeleft", "TIME_LEFT", lambda row: short_span(_left_s(row)), is_cut=False),
    Field("M", "timeused", "TIME", lambda row: short_span(row.elapsed_s), is_cut=False),
    Field("N", "nodelist", "NODELIST", lambda row: row.nodelist),
    Field("O", "contiguous", "CONTIGUOUS", lambda row: row.field("contiguous", "0")),
    Field("P", "partition", "PARTITION", lambda row: row.job.partition),
    Field("Q", "prioritylong", "PRIORITY", priority),
    Field("R", "reasonlist", "NODELIST(REASON)", _where_or_why),
    Field("S", "starttime", "START_TIME", lambda row: instant(row.start)),
    Field("T", "state", "STATE", lambda row: row.state),
    Field("U", "userid", "UID", lambda row: account_ids(row.job.user)[0]),
    Field("V", "submittime", "SUBMIT_TIME", lambda row: instant(row.job.submitted_at)),
    Field("W", "licenses", "LICENSES", lambda row: row.field("licenses")),
    Field("X", "corespec", "CORE_SPEC", lambda _: "N/A"),
    Field("Y", "schednodes", "SCHEDNODES", lambda _: "(null)"),
    Field("Z", "workdir", "WORK_DIR", lambda row: row.job.workdir or "(null)"),
    Field("", "allocnodes", "ALLOC_NODES", lambda row: row.field("submit_host")),
    Field("", "batchflag", "BATCH_FLAG", lambda row: int(row.job.is_batch)),
    Field("", "cpus-per-task", "CPUS_PER_TASK", lambda row: row.field("cpus_per_task", "1")),
    Field("", "deadline", "DEADLINE", lambda row: instant(row.job.deadline)),
    Field("", "eligibletime", "ELIGIBLE_TIME", lambda row: instant(row.eligible)),
    Field("", "exit_code", "EXIT_CODE", lambda row: row.exit[0] * 256 + row.exit[1]),
    Field("", "ntpernode", "NTASKS_PER_NODE", lambda row: row.field("ntasks_per_node", "0")),
    Field("", "numtasks", "TASKS", lambda row: row.tasks),
    Field("", "pendingtime", "PENDING_TIME", _waited_s),
    Field("", "requeue", "REQUEUE", lambda row: int(row.job.requeue)),
    Field("", "restartcnt", "RESTART_COUNT", lambda row: row.part.restarts),
    Field("", "stderr", "STDERR", lambda row: row.output_pattern("std_err") or "N/A"),
    Field("", "stdin", "STDIN", lambda row: row.field("std_in", "/dev/null")),
    Field("", "stdout", "STDOUT", lambda row: row.output_pattern("std_out") or "N/A"),
    Field("", "tres-alloc tres", "TRES_ALLOC", lambda row: row.tres(TRES)),
    Field("", "tres-per-job", "TRES_PER_JOB", lambda row: row.gres("tres_per_job")),
    Field("", "tres-per-socket", "TRES_PER_SOCKET", lambda row: row.gres("tres_per_socket")),
    Field("", "tres-per-task", "TRES_PER_TASK", lambda row: row.gres("tres_per_task")),
]
_SORT_KEYS: dict[str, Callable[[Row], object]] = {field.letter: field.value for field in FIELDS} | {
    "i": lambda row: (row.job.id, 2**62 if row.part.index is None else row.part.index),
    "p": priority,
    "c": lambda row: row.job.cpus,
    "e": lambda row: row.end or 2**62,
    "S": lambda row: row.start or 2**62,
    "l": lambda row: row.limit_s or 2**62,
    "L": lambda row: _left_s(row) or 2**62,
    "M": lambda row: row.elapsed_s,
    "m": lambda row: row.stated_mem_mb,
    "v": lambda row: row.job.within or 0,
}


def squeue(run: Invocation, words: Sequence[str]) -> int:
    is_bare = words[-1:] == ["-j"] and words[-2:-1] != ["-S"]  # Its list may be left out.
    options, rest = run.read_options(words[:-1] if is_bare else words, _OPTIONS, _VARIABLES)
    options["jobs"] = ",".join([options.get("jobs", ""), *rest])
    options["user"] = ",".join([options.get("user", ""), options.get("users", "")])
    if options.keys().isdisjoint(("format", "Format", "long", "start")):
        stated = {"format": run.env.get("SQUEUE_FORMAT"), "Format": run.env.get("SQUEUE_FORMAT2")}
        options.update(next(({name: value} for name, value in stated.items() if value), {}))
    if "start" in options:
        options = Options({"states": "PD", "sort": "S", **options})
    fields = [*FIELDS, Field[Row]("", "cluster", "CLUSTER", lambda _: run.site.name)]
    if "noconvert" in options:
        fields.append(Field("m", "minmemory", "MIN_MEMORY", lambda row: spelling.size(row.stated_mem_mb, "M")))
    default = _START if "start" in options else _LONG if "long" in options else _SHORT
    layout = columns.read_layout(run, options, default, fields, "job")
    pause = options.get("iterate", "")
    if "iterate" in options and (not pause.isdecimal() or not int(pause) or len(pause) > 9 or run.own_task):
        raise run.error(f"--iterate={pause}" + ": inside a job, call squeue in a loop" * bool(run.own_task))
    while True:
        found = _chosen(run, options)
        columns.sort(run, found, options.get("sort", "P,t,-p"), _SORT_KEYS)
        if ("long" in options or pause) and "noheader" not in options:
            run.print(time.strftime("%a %b %d %H:%M:%S %Y"))
        layout.print(run, found, header="noheader" not in options)
        if not pause:
            return 0
        run.print("")
        run.out.flush()
        time.sleep(int(pause))


def _chosen(run: Invocation, options: Options) -> list[Row]:
    if (ids := rows.read_ids(options["jobs"])) is None:
        raise run.error(f"Invalid job id: {options['jobs'].strip(',')}")
    try:
        states = rows.read_states(options.items_of("states"))
    except KeyError as error:
        valid = f"squeue: error: Valid job states include: {','.join(STATE_CODES)}"
        raise Failure(f"squeue: error: Invalid job state specified: {error.args[0]}", valid) from None
    has_ended = states - {"PENDING", "RUNNING", "SUSPENDED", "COMPLETING", "CONFIGURING"}
    since = time.time() - rows.MIN_JOB_AGE_S if has_ended else None
    found, unknown = rows.fetch(run, ids, since, run.users(options), frozenset(options.items_of("name")))
    if len(ids) == len(unknown) == 1 and ids[0][1] is None:
        raise Failure("slurm_load_jobs error: Invalid job id specified")
    if states:
        states |= {"CONFIGURING"} if "RUNNING" in states else set()  # In Slurm it is a flag of that state.
        found = [row for row in found if row.state in states]
    found = rows.matching(found, options, run.hosts(options))
    found.sort(key=lambda row: bool(row.part.ranges), reverse=True)
    return rows.task_by_task(run, found) if "array" in options else found
