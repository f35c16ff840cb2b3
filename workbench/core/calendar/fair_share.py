"""What each role and user holds and has held, for dominant resource fairness and for quotas."""

from collections.abc import Iterable, Mapping

from workbench.core.calendar.recent_use import NOTHING, Held, Owner, RecentUse, UseRecord, summed
from workbench.model.cluster import Amounts, Role
from workbench.model.lease import Lease
from workbench.model.request import LARGEST
from workbench.model.wording import amount, size

NO_LIMITS = Role()
NO_CHARGE = Amounts()


class Shares:
    def __init__(self) -> None:
        self.roles: Mapping[str, Role] = {}
        self.total = Amounts()
        self.recent = RecentUse()
        self.keeps_use = True
        """False in a simulation whose order never reads it."""
        self._held: dict[Owner, tuple[int, int, int]] = {}
        self._served: dict[Owner, tuple[int, float]] = {}
        self._charges: dict[int, Amounts] = {}

    @property
    def are_read(self) -> bool:
        """By the order, or by a quota."""
        return self.keeps_use or bool(self.roles)

    def set_charge(self, lease: Lease, charge: Amounts | None, now: int) -> None:
        old, new = self._charges.pop(lease.id, NO_CHARGE), charge or NO_CHARGE
        if charge is not None:
            self._charges[lease.id] = charge
        if old == new:
            return
        for owner in ((lease.role, None), (lease.role, lease.user)):
            cpus, mem, gpus = held = self._held.get(owner, NOTHING)
            if self.keeps_use:
                self.recent.update(owner, held, now)
                self._served[owner] = now, self.served_s(owner, now)
            self._held[owner] = (
                cpus + new.cpus_milli - old.cpus_milli,
                mem + new.mem_mb - old.mem_mb,
                gpus + new.gpus_milli - old.gpus_milli,
            )

    def charge_of(self, lease: Lease) -> Amounts | None:
        return self._charges.get(lease.id)

    def set_half_life(self, half_life_s: int | None, now: int) -> None:
        if half_life_s != self.recent.half_life_s:
            for owner in self.recent.owners():
                self.recent.update(owner, self._held.get(owner, NOTHING), now)
            self.recent.half_life_s = half_life_s

    def restore_use(self, records: Iterable[UseRecord], now: int) -> None:
        """Call it once the live leases are charged: their owners have held them since the records were made."""
        by_role: dict[str, list[Held]] = {}
        for record in records:
            self.recent.restore((record.role, record.user), record.mean, record.at)
            by_role.setdefault(record.role, []).append(self.recent_mean(record.role, record.user, now))
        for role, means in by_role.items():
            self.recent.restore((role, None), summed(means), now)

    def recent_mean(self, role: str, user: str | None, now: int) -> Held:
        return self.recent.mean((role, user), self._held.get((role, user), NOTHING), now)

    def fraction(self, held: Held) -> float:
        """The largest fraction of any of the cluster's resources."""
        total = self.total
        gpus = held[2] / total.gpus_milli if total.gpus_milli else 0
        return max(held[0] / (total.cpus_milli or 1), held[1] / (total.mem_mb or 1), gpus)

    def held(self, role: str) -> Amounts:
        return Amounts(*self._held.get((role, None), NOTHING))

    def limits(self, role: str) -> Role:
        return self.roles.get(role) or self.roles.get("*", NO_LIMITS)

    def weight(self, role: str) -> float:
        return self.limits(role).weight

    def dominant(self, role: str) -> float:
        """The largest fraction of any resource that the role holds, divided by its weight."""
        return self.of_user(role, None) / self.weight(role)

    def of_user(self, role: str, user: str | None) -> float:
        """The dominant share, with no regard to weight."""
        return self.fraction(self._held.get((role, user), NOTHING))

    def served_s(self, owner: Owner, now: int) -> float:
        """Its dominant share times the seconds for which it was held, since this process began."""
        at, served_s = self._served.get(owner, (now, 0))
        return served_s + self.of_user(*owner) * (now - at)

    def standing(self, role: str, user: str | None, now: int) -> float:
        """The dominant share now plus the recent one. The lowest is served first."""
        held = self._held.get((role, user), NOTHING)
        return self.fraction(held) + self.fraction(self.recent.mean((role, user), held, now))

    def has_quota(self, role: str) -> bool:
        if not self.roles:
            return False
        limits = self.limits(role)
        return (limits.max_cpus_milli, limits.max_mem_mb, limits.max_gpus_milli) != (None,) * 3

    def headroom(self, role: str) -> Amounts:
        """How much more a role may take."""
        limits = self.limits(role)
        pairs = zip(
            (limits.max_cpus_milli, limits.max_mem_mb, limits.max_gpus_milli),
            self._held.get((role, None), NOTHING),
            strict=True,
        )
        return Amounts(*(LARGEST if limit is None else max(0, limit - held) for limit, held in pairs))

    def excess(self, role: str, held: Amounts, more: Amounts) -> str | None:
        """The quota that `more` would break on top of `held`."""
        limits = self.limits(role)
        for limit, has, asks, words in (
            (limits.max_gpus_milli, held.gpus_milli, more.gpus_milli, lambda limit: amount(limit, "GPU")),
            (limits.max_cpus_milli, held.cpus_milli, more.cpus_milli, lambda limit: amount(limit, "CPU")),
            (limits.max_mem_mb, held.mem_mb, more.mem_mb, lambda limit: f"{size(limit)} of memory"),
        ):
            if limit is not None and asks and has + asks > limit:
                return f"role {role} may hold {words(limit)} at most"  # type: ignore[no-untyped-call]
        return None
