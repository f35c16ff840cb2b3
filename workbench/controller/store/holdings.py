"""What a lease has held, when and where, in the form that `usage` adds up."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from workbench.core.calendar.host_capacity import HostCapacity
from workbench.model.lease import PREPARING, Lease, Segment

Capacities = Mapping[str, HostCapacity]


class Account(NamedTuple):
    """Without a user, it is what the lab has. Without a host, it comes from release 0.1."""

    user: str
    role: str
    host: str
    model: str
    """Of the GPUs, or empty for work that has none."""


class Rates(NamedTuple):
    """In thousandths. What is idle is a part of what is held."""

    cpus: int = 0
    gpus: int = 0
    idle_cpus: int = 0
    idle_gpus: int = 0


class Period(NamedTuple):
    account: Account
    start: int
    end: int | None
    """None while it lasts."""
    rates: Rates


def model_of(capacities: Capacities, host: str, gpu_id: str | None) -> str:
    """Of that GPU, or else of the host's first."""
    if (capacity := capacities.get(host)) is None:
        return "unknown"
    gpus = capacity.inventory.gpus
    gpu = next((each for each in gpus if each.id == gpu_id), gpus[0] if gpus else None)
    return (gpu and gpu.model) or capacity.inventory.attributes.get("gpu_model") or "unknown"


def account_of(lease: Lease, capacities: Capacities, host: str) -> Account:
    """For its CPUs on a host, which count with its first GPU there."""
    share = next((share for slot in lease.slots if slot.host == host for share in slot.gpus), None)
    return Account(lease.user, lease.role, host, "" if share is None else model_of(capacities, host, share.id))


def held(lease: Lease, capacities: Capacities, now: int) -> Iterator[Period]:
    """A parked lease keeps its GPUs but not its CPUs. Work inside a reservation has no charge of its own."""
    if lease.charged is None or lease.offered:
        return
    current = [Segment(lease.plan[0].kind, lease.plan[0].start, now)] if lease.has_started else []
    is_parked = False
    for segment in (*lease.past, *current):
        is_parked = segment.kind == "parked" or (is_parked and segment.kind == "shutdown")
        if segment.kind not in PREPARING and segment.end > segment.start:
            for account, cpus, gpus in _parts(lease, capacities, list(segment.hosts or lease.hosts)):
                yield Period(account, segment.start, segment.end, Rates(0 if is_parked else cpus, gpus))


def _parts(lease: Lease, capacities: Capacities, hosts: list[str]) -> list[tuple[Account, int, int]]:
    """They add up to its charge. Of hosts that it has left only the names are known, so those share alike."""
    assert lease.charged is not None
    cpus, gpus = lease.charged.cpus_milli, lease.charged.gpus_milli
    weights: list[tuple[Account, int, int]] = []
    if hosts and hosts == lease.hosts:
        for slot in lease.slots:
            models = [model_of(capacities, slot.host, share.id) for share in slot.gpus]
            account = Account(lease.user, lease.role, slot.host, models[0] if models else "")
            weights.append((account, slot.cpus_milli, 0))
            weights += [
                (account._replace(model=model), 0, share.milli) for model, share in zip(models, slot.gpus, strict=True)
            ]
    else:
        for host in hosts or [""]:
            weights.append((Account(lease.user, lease.role, host, model_of(capacities, host, None) * bool(gpus)), 1, 1))
    accounts, cpu_weights, gpu_weights = zip(*weights, strict=True)
    return list(zip(accounts, _shared_out(cpus, cpu_weights), _shared_out(gpus, gpu_weights), strict=True))


def _shared_out(amount: int, weights: tuple[int, ...]) -> list[int]:
    parts = [amount * weight // (sum(weights) or 1) for weight in weights] if len(weights) > 1 else [0]
    parts[0] += amount - sum(parts)
    return parts


def offered_by(capacities: Capacities, host: str) -> dict[str, Rates]:
    """A host's CPUs and GPUs, by the model of the GPUs."""
    if (capacity := capacities.get(host)) is None:
        return {}
    found = {"": Rates(capacity.inventory.cpus_milli)}
    for gpu in capacity.inventory.gpus:
        model = model_of(capacities, host, gpu.id)
        found[model] = Rates(gpus=found.get(model, Rates()).gpus + 1000)
    return found
