"""Collecting, beside rsync over the same sshd, and a short job beside a copy on a slow link."""

import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, chdir
from functools import partial
from pathlib import Path

from benchmarks.copying import rsync_s, write_large
from benchmarks.measuring import Row, Skipped, lab, medians
from tests.lab import Lab, until
from tests.slowlink import slowed

ROUND_TRIP_S, SLOW_BYTES_PER_S = 0.04, 250_000
MAKE_FILES = "for n in range({}): open(f'{{n}}.out', 'wb').write(__import__('os').urandom(1024))"


def command_s(ours: Lab, *words: object) -> float:
    began, outcome = time.perf_counter(), ours.wb(*words)
    assert outcome.status == 0, outcome.err
    return time.perf_counter() - began


def collected(ours: Lab, job: int, sources: str) -> list[float]:
    def afresh(work: Callable[[], float]) -> float:
        shutil.rmtree(ours.scratch / "here", ignore_errors=True)
        return work()

    mine = partial(command_s, ours, "collect", job, ours.scratch / "here")
    theirs = partial(rsync_s, ours, f"n1:{sources}", ours.scratch / "here")
    return medians(3, partial(afresh, mine), partial(afresh, theirs))


def files_made(ours: Lab, count: int) -> tuple[int, str]:
    job = ours.wait(ours.client.submit(["python3", "-c", MAKE_FILES.format(count)]))
    return job.id, f"{ours.client.tasks(job.id, all=True)[0].sandbox}/"


def measure() -> Iterator[Row]:
    if not shutil.which("rsync"):
        raise Skipped("rsync is not installed")
    with lab(1, ssh=True) as ours, chdir(ours.project):
        ours.up().env.pop("PYTHONDONTWRITEBYTECODE", None)
        mine, theirs = collected(ours, *files_made(ours, 5000))
        yield Row("Collect 5,000 files on loopback", mine, "s", "rsync", theirs, 2)
    with ExitStack() as stack:
        ours = stack.enter_context(lab({"n1": {"cpus": 8}}, ssh=True))
        stack.enter_context(chdir(ours.project))
        link = stack.enter_context(slowed(ours, round_trip_s=ROUND_TRIP_S))
        ours.up().env.pop("PYTHONDONTWRITEBYTECODE", None)
        mine, theirs = collected(ours, *files_made(ours, 500))
        yield Row("Collect 500 files at 40 ms", mine, "s", "rsync", theirs, 2)
        array = ours.wait(ours.client.submit("head -c 1024 /dev/urandom > out", array="0-399")).id
        attempts = Path(ours.client.tasks(array, all=True)[0].sandbox).parent
        mine, theirs = collected(ours, array, f"{attempts}/{array}-*.sandbox")
        yield Row("Collect 400 tasks at 40 ms", mine, "s", "rsync", theirs, 2)

        result = ours.wait(ours.client.submit("head -c 50M /dev/urandom > out")).id
        write_large(ours.project / "large", 50)
        link.bytes_per_s = SLOW_BYTES_PER_S
        ours.ssh.hosts["n1"].cut_links()  # A new link, which has never been a fast one.
        ours.wait(ours.client.submit("true"))
        for way, words in enumerate((("submit", "--stage", "large", "--", "true"), ("collect", result, "here"))):
            start, copier = link.carried[way], ours.spawn(*words)
            until(lambda: link.carried[way] > start + 2 * SLOW_BYTES_PER_S)  # noqa: B023 - it is called at once
            [mine] = medians(3, partial(command_s, ours, "run", "--", "true"))
            yield Row(f"`run -- true` beside `{words[0]}` at 2 Mbit/s", mine, "s", "the limit", 1, 1)
            copier.kill()
            if words[0] == "submit":
                ours.client.cancel(int(copier.communicate()[0]))
