"""What each role and user has held of late: a mean over time in which the past counts less by a half-life."""

from collections.abc import Iterable

from msgspec import Struct

Owner = tuple[str, str | None]
"""A role and one of its users, or None for the whole role."""
Held = tuple[float, float, float]
"""Thousandths of a CPU, MiB and thousandths of a GPU."""
NOTHING = (0, 0, 0)


class UseRecord(Struct, frozen=True, array_like=True):
    """A user's mean at the last instant when what they held changed."""

    role: str
    user: str
    at: int
    mean: Held


class RecentUse:
    """A mean moves towards what is held, so it needs an update only when that changes."""

    def __init__(self) -> None:
        self.half_life_s: int | None = None
        self._means: dict[Owner, tuple[int, Held]] = {}
        self._unsaved: set[Owner] = set()

    def mean(self, owner: Owner, held: Held, now: int) -> Held:
        """`held` is what the owner has held since the last update."""
        if self.half_life_s is None or (found := self._means.get(owner)) is None:
            return NOTHING
        at, mean = found
        if now <= at:
            return mean
        kept: float = 0.5 ** ((now - at) / self.half_life_s)
        new = 1 - kept
        return mean[0] * kept + held[0] * new, mean[1] * kept + held[1] * new, mean[2] * kept + held[2] * new

    def update(self, owner: Owner, held: Held, now: int) -> None:
        self._means[owner] = now, self.mean(owner, held, now)
        self._unsaved.add(owner)

    def restore(self, owner: Owner, mean: Held, at: int) -> None:
        self._means[owner] = at, mean
        self._unsaved.add(owner)

    def owners(self) -> list[Owner]:
        return list(self._means)

    def take_unsaved(self) -> list[UseRecord]:
        """A role's mean is the sum of its users', so only theirs are stored."""
        owners, self._unsaved = self._unsaved, set()
        return [UseRecord(role, user, *self._means[role, user]) for role, user in owners if user is not None]


def summed(parts: Iterable[Held]) -> Held:
    cpus, mem, gpus = map(sum, zip(NOTHING, *parts, strict=True))
    return cpus, mem, gpus
