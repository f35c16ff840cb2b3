"""What each role and user holds, for dominant resource fairness and for quotas."""

from collections.abc import Mapping

from workbench.model.cluster import Amounts, Role
from workbench.model.lease import Lease
from workbench.model.request import LARGEST
from workbench.model.wording import amount, size

NO_LIMITS = Role()
NO_CHARGE = Amounts()
NOTHING = (0, 0, 0)


class Shares:
    def __init__(self) -> None:
        self.roles: Mapping[str, Role] = {}
        self.total = Amounts()
        self._held: dict[tuple[str, str | None], tuple[int, int, int]] = {}
        self._charges: dict[int, Amounts] = {}

    def set_charge(self, lease: Lease, charge: Amounts | None) -> None:
        old, new = self._charges.pop(lease.id, NO_CHARGE), charge or NO_CHARGE
        if charge is not None:
            self._charges[lease.id] = charge
        for owner in ((lease.role, None), (lease.role, lease.user)):
            cpus, mem, gpus = self._held.get(owner, NOTHING)
            self._held[owner] = (
                cpus + new.cpus_milli - old.cpus_milli,
                mem + new.mem_mb - old.mem_mb,
                gpus + new.gpus_milli - old.gpus_milli,
            )

    def charge_of(self, lease: Lease) -> Amounts | None:
        return self._charges.get(lease.id)

    def fraction(self, held: Amounts) -> float:
        """The largest fraction of any of the cluster's resources."""
        parts: list[float] = [getattr(held, name) / (getattr(self.total, name) or 1) for name in held.__struct_fields__]
        return max(parts)

    def held(self, role: str) -> Amounts:
        return Amounts(*self._held.get((role, None), NOTHING))

    def dominant(self, role: str, user: str | None = None) -> float:
        """The largest fraction of any resource that is held. A role's is divided by its weight."""
        cpus, mem, gpus = self._held.get((role, user), NOTHING)
        total = self.total
        share = max(cpus / (total.cpus_milli or 1), mem / (total.mem_mb or 1), gpus / (total.gpus_milli or 1))
        return share / self.roles.get(role, NO_LIMITS).weight if user is None else share

    def has_quota(self, role: str) -> bool:
        limits = self.roles.get(role)
        return limits is not None and (limits.max_cpus_milli, limits.max_mem_mb, limits.max_gpus_milli) != (None,) * 3

    def headroom(self, role: str) -> Amounts:
        """How much more a role may take."""
        limits = self.roles.get(role, NO_LIMITS)
        pairs = zip(
            (limits.max_cpus_milli, limits.max_mem_mb, limits.max_gpus_milli),
            self._held.get((role, None), NOTHING),
            strict=True,
        )
        return Amounts(*(LARGEST if limit is None else max(0, limit - held) for limit, held in pairs))

    def excess(self, role: str, held: Amounts, more: Amounts) -> str | None:
        """The quota that `more` would break on top of `held`."""
        limits = self.roles.get(role, NO_LIMITS)
        for limit, has, asks, words in (
            (limits.max_gpus_milli, held.gpus_milli, more.gpus_milli, lambda limit: amount(limit, "GPU")),
            (limits.max_cpus_milli, held.cpus_milli, more.cpus_milli, lambda limit: amount(limit, "CPU")),
            (limits.max_mem_mb, held.mem_mb, more.mem_mb, lambda limit: f"{size(limit)} of memory"),
        ):
            if limit is not None and asks and has + asks > limit:
                return f"role {role} may hold {words(limit)} at most"  # type: ignore[no-untyped-call]
        return None
