"""Judge a chaos run by the marks that its tasks wrote. Nothing here comes from Workbench.

All hosts append to one file, so a mark's line number orders it among all others and no clock is needed.
"""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from itertools import pairwise

UNPREEMPTED_KINDS = ("array", "stubborn", "producer", "consumer", "server", "environment", "container", "campus")
"""These run again only if they failed or a fault destroyed them."""
GANGS = ("gang", "script")
OTHER_ENDS = {"booked": ("timed_out", "cancelled", "failed"), "overdue": ("timed_out",), "greedy": ("failed",)}
"""A job in a booking cannot outlast it, nor be retried once it is over. The others are made to pass their limits."""
LINES_TO_START = 200
"""About a second's marks. A task whose supervisor has just been killed may still mark its start."""
DESTRUCTIONS = ("destroyed", "deleting", "deleted")
FAULT_WORDS = (*DESTRUCTIONS, "dead", "filling", "freed", "upgraded")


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
    facts: dict = field(default_factory=dict)
    """What it found at its start."""
    readings: list = field(default_factory=list)
    """Each is a line number, and the digest of its files then."""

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
        attempts, self._faults, self.submitted, self.collected = {}, defaultdict(list), {}, {}
        for line, all_words in enumerate(map(str.split, text.split("\n")[:-1]), 1):
            words = [word for word in all_words if "=" not in word]
            facts = dict(word.split("=", 1) for word in all_words if "=" in word)
            if words[0] in FAULT_WORDS:
                self._faults[words[1]].append((line, words[0], facts.get("uid")))
            elif words[0] == "submitted":
                self.submitted[words[1]] = facts
            elif words[0] == "collected":
                self.collected[int(words[1])] = facts
            else:
                word, host, kind, job, index, number, cpus = words
                new = Attempt(host, kind, int(job), int(index), int(number), float(cpus))
                attempt = attempts.setdefault((job, index, number, host), new)
                attempt.marks.append((line, word))
                if word == "read":
                    attempt.readings.append((line, facts["files"]))
                else:
                    attempt.facts |= facts
        self.attempts = list(attempts.values())
        self.by_task = _grouped(self.attempts, lambda each: (each.job, each.index))

    def befell(self, attempt, words, since=0, until=float("inf"), hosts=None):
        """Whether one of these faults hit the attempt's account between two lines, on its host or on `hosts`."""
        return any(
            since < line < until and word in words and uid in (None, attempt.facts.get("uid"))
            for host in hosts or [attempt.host]
            for line, word, uid in self._faults.get(host, ())
        )

    def lost_its_folder(self, attempt, until=float("inf")):
        """A deletion that ended before the attempt began is no excuse, and nor is one that began after `until`."""
        faults = [each for each in self._faults.get(attempt.host, ()) if each[1] in ("deleting", "deleted")]
        return any(
            began < until and ended > attempt.first and uid == attempt.facts.get("uid")
            for (began, _, uid), (ended, _, _) in zip(faults[::2], faults[1::2], strict=False)
        )

    def hosts(self):
        return list(self._faults)


def violations(history, host_cpus):
    return [
        *_repeats(history),
        *_overlaps(history.by_task.values(), "one task ran twice at once"),
        *_overlaps(_per_host_instances(history), "a per-host service had two instances"),
        *_overcommits(history, host_cpus),
        *_needless_reruns(history),
        *_needless_gang_reruns(history),
        *_wrong_surroundings(history),
        *_wrong_results(history),
        *_shared_gpus(history),
        *_passed_limits(history),
    ]


def unaccounted(history, acknowledged, jobs, tasks):
    """Compare what was acknowledged, by job id, with the final `jobs` and `tasks` and with the marks."""
    states = {job["id"]: job["state"] for job in jobs}
    reasons = {job["id"]: job.get("reason") for job in jobs}
    sources = {job["id"]: job.get("comment") for job in jobs}
    for name, count in Counter(job["name"] for job in jobs).items():
        if count > 1:
            yield f"the submission {name} became {count} jobs"
    tasks_of = _grouped(tasks, lambda task: task["job"])
    for job, (kind, size) in acknowledged.items():
        allowed = ("succeeded", *OTHER_ENDS.get(kind, ()))
        if kind == "consumer" and _may_lack_its_input(history, sources[job]):
            allowed += ("failed",)
        if states.get(job) not in allowed:
            yield f"{kind} job {job} was acknowledged, and is {states.get(job, 'gone')}: {reasons.get(job)}"
        elif len(tasks_of[job]) != size:
            yield f"{kind} job {job} has {len(tasks_of[job])} of its {size} tasks"
    for task in tasks:
        attempts = history.by_task.get((task["job"], task["index"]), [])
        if any(each.number > task["attempt"] for each in attempts):
            yield f"task {task['id']} made an attempt that the controller does not know"
        finished = any(each.number == task["attempt"] and each.count("done") for each in attempts)
        if task["state"] == "succeeded" and not finished:
            yield f"task {task['id']} succeeded, but attempt {task['attempt']} never finished"


def _may_lack_its_input(history, source):
    """A result lies on one host until it is fetched."""
    return any(
        history.befell(each, ("dead", "deleted"), each.first) for each in history.by_task.get((int(source), 0), [])[-1:]
    )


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
        for line, used in _first_excess(spans, host_cpus):
            yield f"{host} was overcommitted: {used} of {host_cpus} CPUs, at line {line}"


def _first_excess(spans, most):
    used = 0
    for line, change in sorted(step for (start, end), amount in spans for step in ((start, amount), (end, -amount))):
        used += change
        if used > most:
            yield line, used
            return


def _needless_reruns(history):
    for attempts in history.by_task.values():
        for earlier, later in pairwise(attempts):
            since = earlier.first - LINES_TO_START
            excused = earlier.count("failed") or history.befell(earlier, DESTRUCTIONS, since, later.first)
            if earlier.kind in UNPREEMPTED_KINDS and not excused:
                yield f"a task ran again with no cause: {earlier}, then {later}"


def _needless_gang_reruns(history):
    """A fault on any rank's host excuses all. If a rank left no mark, nothing tells where or when it was lost."""
    for ranks in _grouped((each for each in history.attempts if each.kind in GANGS), lambda each: each.job).values():
        size = len({rank.index for rank in ranks})
        for earlier, later in pairwise(_grouped(ranks, lambda each: each.number).values()):
            if len(earlier) == size:
                hosts, since, words = {rank.host for rank in earlier}, earlier[0].first - LINES_TO_START, DESTRUCTIONS
            else:
                hosts, since, words = history.hosts(), 0, (*DESTRUCTIONS, "filling")
            has_failed = any(rank.count("failed") for rank in earlier)
            if not has_failed and not history.befell(earlier[0], words, since, later[0].first, hosts):
                yield f"a gang ran again with no cause: {earlier[0]}, then {later[0]}"


def _wrong_surroundings(history):
    for attempt in (each for each in history.attempts if each.facts):
        found, wanted = attempt.facts, history.submitted[attempt.facts["name"]]
        if found["uid"] != wanted["uid"]:
            yield f"a task ran under another account, {found['uid']}: {attempt}"
        if attempt.count("uncontained"):
            yield f"a task ran outside its container: {attempt}"
        if found["secrets"] != wanted["secrets"]:
            yield f"a task had the wrong secrets, {found['secrets'] or 'none'}: {attempt}"
        if len(_devices(attempt)) != math.ceil(float(wanted["gpus"])):
            yield f"a task that asked for {wanted['gpus']} GPUs had {found['devices'] or 'none'}: {attempt}"
        for line, files in attempt.readings:
            if files != wanted["files"] and not history.lost_its_folder(attempt, line):
                yield f"a task saw the wrong bytes: {attempt}, at line {line}"


def _passed_limits(history):
    for attempt in history.attempts:
        is_unwatched = history.befell(attempt, ("destroyed",), attempt.first, attempt.last)
        if attempt.kind in ("overdue", "greedy") and attempt.count("done") and not is_unwatched:
            yield f"a task outlasted its limit: {attempt}"


def _wrong_results(history):
    for job, facts in history.collected.items():
        attempts = history.by_task.get((job, 0))
        if attempts and facts["files"] != facts["wanted"] and not history.lost_its_folder(attempts[-1]):
            yield f"job {job}'s results were collected with the wrong bytes"


def _devices(attempt):
    """By index. Release 0.1 gave UUIDs, and the stand-in's end in their index."""
    return {each.rpartition("-")[2] for each in attempt.facts.get("devices", "").split(",") if each}


def _shared_gpus(history):
    spans = defaultdict(list)
    for attempt in history.attempts:
        for device in _devices(attempt):
            share = min(1.0, float(history.submitted[attempt.facts["name"]]["gpus"]))
            spans[attempt.host, device].append(((attempt.first, attempt.last), share))
    for (host, device), held in spans.items():
        for line, _ in _first_excess(held, 1):
            yield f"GPU {device} of {host} had two owners, at line {line}"
