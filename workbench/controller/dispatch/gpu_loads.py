"""How busy each GPU has been of late. Only the controller's own link is believed, and a restart forgets it."""

from collections import deque
from dataclasses import dataclass, field

SILENCE_S = 60.0
"""Nothing is known of a longer gap between two looks."""
MINUTES = 60


@dataclass(slots=True)
class GpuLoad:
    seen_at: float = 0
    """When its load was last known."""
    is_known: bool = False
    idle_since: float | None = None
    minutes: deque[list[int]] = field(default_factory=lambda: deque(maxlen=MINUTES))
    """For each that has a reading: its number, the sum of its readings, and their count."""

    def note(self, load: int | None, now: float) -> None:
        if load != 0 or self.idle_s(now) is None:
            self.idle_since = None
        self.is_known = load is not None
        if load is None:
            return
        self.seen_at, minute = now, int(now // 60)
        if load == 0 and self.idle_since is None:
            self.idle_since = now
        if not self.minutes or self.minutes[-1][0] != minute:
            self.minutes.append([minute, 0, 0])
        self.minutes[-1][1] += load
        self.minutes[-1][2] += 1

    def idle_s(self, now: float) -> float | None:
        """0 while it is busy, and None while its load is unknown."""
        if not self.is_known or not 0 <= now - self.seen_at <= SILENCE_S:
            return None
        return 0 if self.idle_since is None else max(0.001, self.seen_at - self.idle_since)

    def history(self, now: float) -> list[int | None]:
        means = {minute: round(total / count) for minute, total, count in self.minutes}
        return [means.get(int(now // 60) - ago) for ago in reversed(range(MINUTES))]
