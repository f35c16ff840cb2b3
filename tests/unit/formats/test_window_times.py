"""The times of `drain --at`, `--for` and `--until`, around clock changes and however they are damaged."""

import random
import time
from datetime import UTC, datetime, timedelta
from unittest.mock import patch

import msgspec
import pytest

from tests.unit.core.harness import START, Sim
from tests.unit.formats.test_fuzzing import ROUNDS, check_survives, mutated
from workbench.core.jobs import maintenance
from workbench.formats.job import values
from workbench.formats.job.reading import read_reservation
from workbench.model.errors import InputError, Refused
from workbench.protocol import calls

DAYS = ("mon", "tue", "wed", "thu", "fri", "sat", "sun")
CLOCK_CHANGES = {
    "CET-1CEST,M3.5.0,M10.5.0/3": ("2030-03-31", "2030-10-27"),
    "<+1030>-10:30<+11>-11,M10.1.0,M4.1.0": ("2030-04-07", "2030-10-06"),
    "UTC0": ("2030-12-31",),
}


@pytest.fixture(params=CLOCK_CHANGES)
def changes(request):
    with pytest.MonkeyPatch.context() as environment:
        environment.setenv("TZ", request.param)
        time.tzset()
        yield [datetime.fromisoformat(each).astimezone(UTC) for each in CLOCK_CHANGES[request.param]]
    time.tzset()


def read_at(now, **flags):
    with patch.object(values, "datetime", wraps=datetime) as clock:
        clock.now.return_value = now
        return read_reservation(flags)


def first_such(words, since):
    """By looking at the clock every quarter of an hour. A time that it shows twice means the first."""
    at, wanted = since - since % 900, words.split()
    while True:
        wall = datetime.fromtimestamp(at)
        if at + 60 > since and not wall.fold and [DAYS[wall.weekday()], f"{wall:%H:%M}"][-len(wanted) :] == wanted:
            return at
        at += 900


def test_a_window_begins_at_the_next_such_time_and_ends_at_the_first_one_after_that(changes):
    rng, read = random.Random(0), 0

    def words():
        clock = f"{rng.choice((0, 1, 2, 3, 9, 23)):02}:{rng.choice((0, 15, 30, 45)):02}"
        return rng.choice(("", "", "sun ", f"{rng.choice(DAYS)} ")) + clock

    for _ in range(ROUNDS // 3):
        now = rng.choice(changes) + timedelta(seconds=rng.choice((1, 1, 30)) * rng.randrange(-5 * 3600, 5 * 3600))
        at, until = words(), words()
        try:
            window = read_at(now, at=at, until=until)
        except InputError as error:
            assert "The clocks skip 02:" in str(error)
            continue
        read += 1
        assert (window.at, window.until) == (first_such(at, int(now.timestamp())), first_such(until, window.at))
    assert read > ROUNDS / 6


def test_damaged_times_book_a_window_that_ends_after_it_starts_or_change_nothing():
    rng, sim = random.Random(0), Sim()
    sim.add_host("a")
    lines = "tue 9:00|4h|", "+2h||tomorrow 9:00", "9998-12-31t23:00|1-12:00:00|", "|100y|", "now||9998-12-31 23:59"

    def book(line):
        flags = {name: word for name, word in zip(("at", "for", "until"), line.split("|"), strict=False) if word}
        when = read_at(datetime.fromtimestamp(START, UTC), **flags)
        sent = calls.Maintain(["a"], "0" * 16, when.at, when.time_s, when.until)
        call = msgspec.convert(msgspec.to_builtins(sent), calls.Maintain)
        end = call.until or (call.at or START) + (call.duration_s or 0)
        try:
            window, _ = maintenance.book(sim.state, ["a"], call.at, end, None, "ops", force=False)
        except Refused as refusal:
            raise InputError(str(refusal)) from None
        sim.decide()
        assert START <= window.start < window.run.end == end
        sim.cancel_lease(window.id)

    check_survives(book, (*lines, *(mutated(rng.choice(lines), rng) for _ in range(2 * ROUNDS))))
    assert not sim.ledger.leases and sim.state.hosts["a"].can_start
