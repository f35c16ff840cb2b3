"""The times of a series of reservations, which keep to the clock of the machine that books them."""

from datetime import datetime, timedelta, timezone

from workbench.formats.text.times import on_the_clock
from workbench.model.errors import InputError
from workbench.model.request import LAST_INSTANT, JobRequest

PERIODS = {"daily": timedelta(days=1), "weekly": timedelta(weeks=1)}


def repeats(request: JobRequest, repeat: str | None, count: int | None, at: object) -> tuple[tuple[int, int], ...]:
    """The start and end of each after the first. A `datetime` as `at` gives the zone, if it has one with rules."""
    if repeat is None or count is None or request.at is None:
        raise InputError("A series needs --at for the first, --repeat weekly or daily, and --count.")
    zone = at.tzinfo if isinstance(at, datetime) and not isinstance(at.tzinfo, timezone) else None
    if max(request.at, request.until or 0) + PERIODS[repeat].total_seconds() * count > LAST_INSTANT:
        raise InputError("The series would last beyond the year 9998.")

    def later(instant: int | None, periods: int) -> int:
        if instant is None:
            return 0
        wall = datetime.fromtimestamp(instant, zone).replace(tzinfo=None, fold=0) + PERIODS[repeat] * periods
        return int(on_the_clock(wall, zone).timestamp())

    return tuple((later(request.at, number), later(request.until, number)) for number in range(1, count))
