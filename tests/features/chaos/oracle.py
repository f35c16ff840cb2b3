"""Judge a chaos run by the marks that its tasks wrote. Nothing here comes from Workbench.

All hosts append to one file, so a mark's line number orders it among all others and no clock is needed.
"""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from itertools import pairwise

UNPREEMPTED_KINDS = ("array", "stubborn")
"""These run again only if a fault destroyed them."""


@dataclass
class Attempt:
    host: str
    kind: str
    job: int
    index: int
    number: int
    cpus: float
    marks: list = field(default_factory=list)
    """Each is a line number and a word."""

    def __str__(self):
        return f"{self.kind} {self.job}.{self.index} attempt {self.number} on {self.host}"

    @property
    def first(self):
        return self.marks[0][0]

    @property
    def last(self):
        return self.marks[-1][0]

    def count(self, word):
        return sum(each == word for _, each in self.marks)

    def running_spans(self):
        """When it certainly used its CPUs. A shell may write one more beat before it says that it was continued."""
        if self.kind != "suspend":
            return [(self.first, self.last)]
        triples = zip(self.marks, self.marks[1:], self.marks[2:], strict=False)
        return [(start, end) for (start, _), (end, word), (_, following) in triples if word == following == "beat"]


class History:
    def __init__(self, text):
        attempts, self.destructions = {}, defaultdict(list)
        for line, words in enumerate(map(str.split, text.splitlines()), 1):
            if words[0] == "destroyed":
                self.destructions[words[1]].append(line)
                continue
            word, host, kind, job, index, number, cpus = words
            attempt = Attempt(host, kind, int(job), int(index), int(number), float(cpus))
            attempts.setdefault((job, index, number, host), attempt).marks.append((line, word))
        self.attempts = list(attempts.values())
        self.by_task = _grouped(self.attempts, lambda each: (each.job, each.index))


def violations(history, host_cpus):
    return [
        *_repeats(history),
        *_overlaps(history.by_task.values(), "one task ran twice at once"),
        *_overlaps(_per_host_instances(history), "a per-host service had two instances"),
        *_overcommits(history, host_cpus),
        *_needless_reruns(history),
        *_needless_gang_reruns(history),
    ]


def unaccounted(history, acknowledged, jobs, tasks):
    """Compare what was acknowledged, by job id, with the final `jobs` and `tasks` and with the marks."""
    states = {job["id"]: job["state"] for job in jobs}
    for name, count in Counter(job["name"] for job in jobs).items():
        if count > 1:
            yield f"the submission {name} became {count} jobs"
    tasks_of = _grouped(tasks, lambda task: task["job"])
    for job, (kind, size) in acknowledged.items():
        # A job in a booking cannot outlast it, nor be retried once it is over.
        allowed = ("succeeded", "timed_out", "cancelled", "failed") if kind == "booked" else ("succeeded",)
        if states.get(job) not in allowed:
            yield f"{kind} job {job} was acknowledged, and is {states.get(job, 'gone')}"
        elif len(tasks_of[job]) != size:
            yield f"{kind} job {job} has {len(tasks_of[job])} of its {size} tasks"
    for task in tasks:
        attempts = history.by_task.get((task["job"], task["index"]), [])
        if any(each.number > task["attempt"] for each in attempts):
            yield f"task {task['id']} made an attempt that the controller does not know"
        finished = any(each.number == task["attempt"] and each.count("done") for each in attempts)
        if task["state"] == "succeeded" and not finished:
            yield f"task {task['id']} succeeded, but attempt {task['attempt']} never finished"


def _grouped(items, key):
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return groups


def _repeats(history):
    for attempts in _grouped(history.attempts, lambda each: (each.job, each.index, each.number)).values():
        if len(attempts) > 1 or attempts[0].count("start") > 1:
            yield f"an attempt started twice: {attempts[0]}"


def _per_host_instances(history):
    return _grouped((each for each in history.attempts if each.kind == "everywhere"), lambda each: each.host).values()


def _overlaps(groups, complaint):
    for attempts in groups:
        for earlier, later in pairwise(attempts):
            if later.first < earlier.last:
                yield f"{complaint}: {earlier} and {later}, at line {later.first}"


def _overcommits(history, host_cpus):
    for host, attempts in _grouped(history.attempts, lambda each: each.host).items():
        spans = [(span, each.cpus) for each in attempts for span in each.running_spans()]
        steps = [step for (start, end), cpus in spans for step in ((start, cpus), (end, -cpus))]
        used = 0
        for line, change in sorted(steps):
            used += change
            if used > host_cpus:
                yield f"{host} was overcommitted: {used} of {host_cpus} CPUs, at line {line}"
                break


def _needless_reruns(history):
    for attempts in history.by_task.values():
        for earlier, later in pairwise(attempts):
            excused = any(earlier.first < line < later.first for line in history.destructions[earlier.host])
            if earlier.kind in UNPREEMPTED_KINDS and not excused:
                yield f"a task ran again with no cause: {earlier}, then {later}"


def _needless_gang_reruns(history):
    """A fault on any rank's host excuses all. If a rank left no mark, nothing tells where or when it was lost."""
    for ranks in _grouped((each for each in history.attempts if each.kind == "gang"), lambda each: each.job).values():
        size = len({rank.index for rank in ranks})
        for earlier, later in pairwise(_grouped(ranks, lambda each: each.number).values()):
            if len(earlier) == size:
                hosts, since = {rank.host for rank in earlier}, earlier[0].first
            else:
                hosts, since = list(history.destructions), 0
            if not any(since < line < later[0].first for host in hosts for line in history.destructions[host]):
                yield f"a gang ran again with no cause: {earlier[0]}, then {later[0]}"
