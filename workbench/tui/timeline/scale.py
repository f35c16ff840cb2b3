"""Time as columns: the zoom levels, and the axis that labels them."""

import time
from dataclasses import dataclass
from datetime import datetime

MINUTE, HOUR, DAY = 60, 3600, 86400
STEPS_S = (1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, HOUR, 2 * HOUR, 4 * HOUR, 6 * HOUR, 12 * HOUR, DAY)
"""The time that one column stands for, at each zoom level."""
_TICKS_S = (15, 30, 60, 120, 300, 600, 900, 1800, HOUR, 2 * HOUR, 3 * HOUR, 6 * HOUR, 12 * HOUR, DAY, 2 * DAY)
_WEEKS_S = (7 * DAY, 14 * DAY)
_FIRST_MONDAY_S = 4 * DAY
_TICK_COLUMNS = 12


@dataclass(frozen=True)
class Scale:
    step_s: int
    start: int
    """The instant at the left edge, in seconds since the epoch."""
    width: int

    @classmethod
    def placing(cls, instant: float, column: int, step_s: int, width: int) -> "Scale":
        """The scale with `instant` in that column. Columns begin at round local times."""
        offset_s = time.localtime(instant).tm_gmtoff
        return cls(step_s, (int(instant + offset_s) // step_s - column) * step_s - offset_s, width)

    @property
    def end(self) -> int:
        return self.instant(self.width)

    def column(self, instant: float) -> int:
        return int((instant - self.start) // self.step_s)

    def instant(self, column: int) -> int:
        return self.start + column * self.step_s

    def ticks(self) -> list[tuple[int, str]]:
        """Columns that hold a round local time, with their labels. Midnight is labelled with its date."""
        every_s = next(tick for tick in (*_TICKS_S, *_WEEKS_S) if tick >= _TICK_COLUMNS * self.step_s)
        ticks = []
        for column in range(self.width):
            last = self.instant(column + 1) - 1
            beyond_s = (last + time.localtime(last).tm_gmtoff - _FIRST_MONDAY_S) % every_s
            if beyond_s < self.step_s:
                ticks.append((column, _tick_label(datetime.fromtimestamp(last - beyond_s), every_s)))
        return ticks

    def describe(self, instant: float) -> str:
        return datetime.fromtimestamp(instant).strftime("%a %b %d %H:%M" + (":%S" if self.step_s < MINUTE else ""))


def _tick_label(local: datetime, every_s: int) -> str:
    if every_s >= DAY or not (local.hour or local.minute or local.second):
        return local.strftime("%a %b %d")
    return local.strftime("%H:%M:%S" if every_s < MINUTE else "%H:%M")


def step_to_show(seconds: float, columns: int) -> int:
    return next((step_s for step_s in STEPS_S if step_s * columns >= seconds), STEPS_S[-1])
