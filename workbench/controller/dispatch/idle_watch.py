"""Find what is held and not used: count it for `usage`, warn its holder, and stop it if the lab wants that.

Unknown load is never idle. So a silent host, a failing nvidia-smi and a restart of the controller all reset the clock.
"""

import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

from workbench.controller.dispatch.gpu_loads import SILENCE_S, GpuLoad
from workbench.controller.dispatch.gpu_monitor import device_of, shares_of
from workbench.controller.engine import Engine
from workbench.controller.store import holdings
from workbench.controller.store.holdings import Account, Period, Rates
from workbench.core.jobs import reservations
from workbench.core.jobs.executor import stop_tasks
from workbench.core.state import State
from workbench.model.cluster import IdleGpus
from workbench.model.errors import Unavailable
from workbench.model.lease import PREPARING, Lease
from workbench.model.reasons import Reason
from workbench.model.wording import counted, span
from workbench.runner.messages import GpuSurvey, Sample

SHORTEST_SPELL_S = 60
"""A shorter pause is part of the work, and `usage` does not count it."""
BUSY_HOST_CPUS = 0.5
"""With this much load, a host that is booked whole is taken to be in use over plain ssh."""


@dataclass(slots=True)
class _Spell:
    """An unbroken time in which a lease has left something idle."""

    account: Account
    rates: Rates
    since: float
    seen_at: float
    stored_to: float

    def unstored(self, shortest_s: float) -> list[Period]:
        if self.seen_at - self.since < shortest_s:
            return []
        return [Period(self.account, int(self.stored_to), int(self.seen_at), self.rates)]


@dataclass(slots=True)
class _Case:
    """A lease that could be using what it holds."""

    since: float
    warned_at: float | None = None
    warned_under: IdleGpus | None = None
    warning: Reason | None = None


class IdleWatch:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._loads: dict[tuple[str, str], GpuLoad] = defaultdict(GpuLoad)
        self._spells: dict[str, dict[tuple[int, str], _Spell]] = defaultdict(dict)
        """By host, then lease and GPU. The empty GPU stands for the CPUs of a reservation that runs nothing there."""
        self._cases: dict[int, _Case] = {}

    def idle_s(self, host: str, gpu: str, now: float) -> float | None:
        return self._loads[host, gpu].idle_s(now)

    def load_history(self, host: str, gpu: str, now: float) -> list[int | None]:
        return self._loads[host, gpu].history(now)

    def warning(self, lease: Lease) -> Reason | None:
        return case.warning if (case := self._cases.get(lease.id)) else None

    def warned(self) -> Iterator[tuple[Lease, Reason, float]]:
        """The leases that are still idle after a warning, and since when."""
        leases = self._engine.state.ledger.leases
        for lease_id, case in self._cases.items():
            if case.warning and case.warned_at and case.warned_under and lease_id in leases and leases[lease_id].slots:
                yield leases[lease_id], case.warning, case.warned_at - (case.warned_under.warn_after_s or 0)

    @staticmethod
    def held_since(lease: Lease) -> int:
        since = lease.plan[0].start
        for segment in reversed(lease.past):
            if segment.end < since or segment.kind in PREPARING:
                break
            since = segment.start
        return since

    def surveyed(self, host: str, survey: GpuSurvey) -> None:
        now = time.time()
        for gpu in self._engine.state.ledger.calendar.capacities[host].inventory.gpus:
            device = device_of(survey, gpu.id)
            self._loads[host, gpu.id].note(None if device is None else device["utilisation"], now)

    def look(self, host: str, sample: Sample) -> None:
        """At each of the host's heartbeats."""
        state, now = self._engine.state, time.time()
        if (capacity := state.ledger.calendar.capacities.get(host)) is None:
            return
        started = [lease for lease in capacity.leases.values() if lease.has_started and not lease.offered]
        started = [lease for lease in started if not lease.shape.maintenance]
        bookings = [lease for lease in started if lease.is_reservation]
        inner = [lease for booking in bookings for lease in _started_in(state, booking, host)]
        empty = {booking.id for booking in bookings} - {lease.shape.within for lease in inner}
        if sample["used_cpus"] >= BUSY_HOST_CPUS:
            empty -= {booking.id for booking in bookings if booking.shape.exclusive}
        self._follow_spells(host, dict(self._idle_parts(state, host, started, empty, now)), now)
        for lease in (*started, *inner):
            if (lease.is_reservation or lease.shape.gpus_milli) and lease.slots[0].host == host:
                with suppress(Unavailable):
                    self._judge(state, lease, now)

    def note_use(self, booking: int, host: str) -> None:
        """A short job may come and go between two heartbeats."""
        if spell := self._spells[host].pop((booking, ""), None):
            self._engine.store.unsaved_periods += spell.unstored(self._shortest_s)

    # For `usage`

    @property
    def _shortest_s(self) -> float:
        return min(SHORTEST_SPELL_S, self._engine.cluster.idle_gpus.warn_after_s or SHORTEST_SPELL_S)

    def _idle_parts(
        self, state: State, host: str, leases: list[Lease], empty: set[int], now: float
    ) -> Iterator[tuple[tuple[int, str], tuple[Account, Rates]]]:
        capacities = state.ledger.calendar.capacities
        for lease in leases:
            if not (lease.charged and (lease.charged.gpus_milli or lease.id in empty)):
                continue
            slots, idle_milli = [slot for slot in lease.slots if slot.host == host], defaultdict[str, int](int)
            for share in (share for slot in slots for share in slot.gpus):
                idle_milli[share.id] += share.milli * bool(self.idle_s(host, share.id, now))
            account = holdings.account_of(lease, capacities, host)
            for gpu, milli in idle_milli.items():
                if milli:
                    model = holdings.model_of(capacities, host, gpu)
                    yield (lease.id, gpu), (account._replace(model=model), Rates(idle_gpus=milli))
            if lease.id in empty:
                yield (lease.id, ""), (account, Rates(idle_cpus=sum(slot.cpus_milli for slot in slots)))

    def _follow_spells(self, host: str, idle: dict[tuple[int, str], tuple[Account, Rates]], now: float) -> None:
        spells = self._spells[host]
        for key, spell in list(spells.items()):
            if key not in idle or not 0 <= now - spell.seen_at <= SILENCE_S:
                self._engine.store.unsaved_periods += spells.pop(key).unstored(self._shortest_s)
        for key, (account, rates) in idle.items():
            spells.setdefault(key, _Spell(account, rates, now, now, now)).seen_at = now

    def unstored(self) -> list[Period]:
        spells = (spell for spells in self._spells.values() for spell in spells.values())
        return [period for spell in spells for period in spell.unstored(self._shortest_s)]

    def save(self, older_than_s: float) -> None:
        """Hand long spells to the store's next commit, and let go of what is over."""
        now, state = time.time(), self._engine.state
        for host, spells in self._spells.items():
            if host not in state.hosts or state.hosts[host].link != "up":
                self._follow_spells(host, {}, now)
            for spell in spells.values():
                if now - spell.stored_to >= older_than_s and (periods := spell.unstored(self._shortest_s)):
                    self._engine.store.unsaved_periods += periods
                    spell.stored_to = spell.seen_at
        self._cases = {lease_id: case for lease_id, case in self._cases.items() if lease_id in state.ledger.leases}

    # Warning and stopping

    def _judge(self, state: State, lease: Lease, now: float) -> None:
        rules = state.cluster.idle_gpus
        times = self._unused_times(lease, now) if lease.is_reservation else self._gpu_times(state, lease, now)
        if rules.warn_after_s is None or not times or lease.phase == "shutdown":
            self._cases.pop(lease.id, None)
            return
        case = self._cases.setdefault(lease.id, _Case(now))
        # A job is warned of any idle GPU, but stopped only if all are. A booking counts as a whole.
        times = [min(each, now - case.since) for each in ([min(times)] if lease.is_reservation else times)]
        long_idle = [each for each in times if each >= rules.warn_after_s]
        if not long_idle:
            case.warned_at = case.warned_under = case.warning = None
            return
        stop_after_s = None if lease.shape.service or len(long_idle) < len(times) else rules.stop_after_s
        terms = IdleGpus(warn_after_s=rules.warn_after_s, stop_after_s=stop_after_s)
        if case.warned_at is None or (case.warned_under != terms and stop_after_s is not None):
            self._warn(lease, case, terms, len(long_idle), len(times))
        elif stop_after_s is None:
            case.warned_under = terms
        elif min(times) >= stop_after_s and now - case.warned_at >= stop_after_s - rules.warn_after_s:
            self._stop(lease, stop_after_s)

    def _gpu_times(self, state: State, lease: Lease, now: float) -> list[float]:
        """For how long each of its GPUs has been idle. None at all while any of its tasks starts or is suspended."""
        tasks = [task for task in state.tasks_under(lease) if task.order is not None]
        if any(task.state != "running" or task.order != "run" for task in tasks):
            return []
        return [
            min(self.idle_s(task.host, share.id, now) or 0, now - (task.started_at or now))
            for task in tasks
            for share in shares_of(state, task)
        ]

    def _unused_times(self, booking: Lease, now: float) -> list[float]:
        """For how long each of its hosts has run nothing in it, and each of its GPUs has been idle."""
        parts = [(slot.host, part) for slot in booking.slots for part in ("", *(share.id for share in slot.gpus))]
        spells = [self._spells[host].get((booking.id, part)) for host, part in parts]
        return [spell.seen_at - spell.since if spell and now - spell.seen_at <= SILENCE_S else 0 for spell in spells]

    def _warn(self, lease: Lease, case: _Case, terms: IdleGpus, idle: int, gpus: int) -> None:
        assert terms.warn_after_s is not None
        kind, end = "gpu.idle", "stopped"
        what = "its GPU" if gpus == 1 else f"{idle} of its {counted(gpus, 'GPU')}"
        text = f"has left {what} idle for {span(terms.warn_after_s)} or more"
        if lease.is_reservation:
            kind, end = "lease.idle", "cancelled"
            text = f"has not been used for {span(terms.warn_after_s)} or more"
        with self._engine.changing() as state:
            if terms.stop_after_s is not None:
                at = state.ledger.show_time(state.ledger.now + terms.stop_after_s - terms.warn_after_s)
                text += f", and will be {end} at {at} if that lasts"
            tasks = state.tasks_under(lease)
            case.warned_at, case.warned_under, case.warning = state.clock, terms, Reason("idle", text)
            state.note(
                kind,
                f"{lease.name} {text}" + f" (lease {lease.id})" * lease.is_reservation,
                task=tasks[0] if tasks else None,
                lease=lease.id,
            )
            state.ledger.changed[lease.id] = lease  # Its reason now holds the warning, as do those of its tasks.
            for task in tasks:
                state.touch(task)

    def _stop(self, lease: Lease, after_s: int) -> None:
        del self._cases[lease.id]
        with self._engine.changing() as state:
            if lease.id not in state.ledger.leases or lease.phase == "shutdown":
                return
            if lease.is_reservation:
                reservations.cancel(state, lease, "idle_gpus")
                lease.why = Reason("left_idle", f"cancelled because nobody used it for {span(after_s)}")
                state.note("lease.reclaimed", f"{lease.name} was {lease.reason} (lease {lease.id})", lease=lease.id)
                return
            reason = Reason("left_idle", f"stopped because its GPUs were idle for {span(after_s)}")
            state.note("gpu.reclaimed", f"{lease.name} was {reason}", task=state.tasks_under(lease)[0], lease=lease.id)
            stop_tasks(state, lease, "cancelled", reason)


def _started_in(state: State, booking: Lease, host: str) -> list[Lease]:
    capacity = state.ledger.calendar.inner.get(booking.id, {}).get(host)
    return [] if capacity is None else [lease for lease in capacity.leases.values() if lease.has_started]
