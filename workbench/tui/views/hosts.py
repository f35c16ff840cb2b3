"""Hosts: what each has, what is reserved on it, and what is really in use."""

from collections.abc import Sequence

from workbench.api.views import Changes, Host
from workbench.client import Client
from workbench.formats.hostnames import compress
from workbench.tui import cells
from workbench.tui.actions import RowAction
from workbench.tui.cells import NOTHING, Line
from workbench.tui.details.pane import Details, Facts, FactsTab
from workbench.tui.dialogs.confirm import Question
from workbench.tui.feed import Subscription
from workbench.tui.pane import Pane
from workbench.tui.rows import Column, Listing, natural
from workbench.tui.view import TableView

Use = tuple[float | None, float | None]
"""An amount and the whole that it is part of. Either may be unknown."""

_DISCOVERED = ("hostname", "arch", "os", "python")


def _answers(host: Host) -> bool:
    """A silent host has nothing free, which is not the same as having it all reserved."""
    return host.state not in ("unreachable", "connecting")


def _reserved_cpus(host: Host) -> Use:
    return (host.cpus or 0) - host.free.cpus if _answers(host) else None, host.cpus


def _reserved_mem(host: Host) -> Use:
    return (host.mem_mb or 0) - host.free.mem_mb if _answers(host) else None, host.mem_mb


def _share(use: Use) -> float:
    amount, whole = use
    return amount / whole if amount and whole else 0


def _reserved(use: Use, *, memory: bool = False) -> Line:
    amount, whole = use
    if not whole:
        return NOTHING
    part, total = (cells.size(int(value)) if memory else cells.number(value) for value in (amount or 0, whole))
    figures: Line = [(f" {'-' if amount is None else part}", "text"), (f"/{total}", "muted")]
    return [*cells.meter(amount or 0, whole, 6), *figures]


def _measured(use: Use) -> Line:
    amount, whole = use
    if amount is None or not whole:
        return NOTHING
    tone = "warning" if _share(use) > 0.9 else "busy"
    return [*cells.meter(amount, whole, 5, tone), (f"{cells.percent(amount, whole):>5}", "text")]


def _attributes(host: Host) -> str:
    """Those from the cluster file come first, since they are what tells hosts apart."""
    names = sorted(host.attributes, key=lambda name: name in _DISCOVERED)
    return " ".join(f"{name}={host.attributes[name]}" for name in names)


def _note(host: Host) -> Line:
    return cells.reason(host.state, host.reason) if host.reason else cells.muted(_attributes(host))


HOSTS = Listing[Host](
    title="Hosts",
    columns=[
        Column("HOST", 9, lambda host: host.name, lambda host: natural(host.name), grow=1),
        Column("STATE", 13, lambda host: cells.state(host.state), lambda host: host.state),
        Column("CPU RESERVED", 14, lambda h: _reserved(_reserved_cpus(h)), lambda h: _share(_reserved_cpus(h))),
        Column("CPU USED", 10, lambda h: _measured((h.used_cpus, h.cpus)), lambda h: h.used_cpus or 0, minor=3),
        Column(
            "MEM RESERVED", 17, lambda h: _reserved(_reserved_mem(h), memory=True), lambda h: _share(_reserved_mem(h))
        ),
        Column("MEM USED", 10, lambda h: _measured((h.used_mem_mb, h.mem_mb)), lambda h: h.used_mem_mb or 0, minor=4),
        Column("TASKS", 5, lambda host: str(host.tasks), lambda host: host.tasks, right=True),
        Column("SEEN", 4, lambda host: cells.age(host.last_contact), minor=2, right=True),
        Column("NOTE", 7, _note, _attributes, grow=6),
    ],
    identify=lambda host: host.name,
    words=lambda host: (host.name, host.state, host.reason, _attributes(host), *host.partitions),
    order=lambda host: natural(host.name),
    empty="No hosts. Add some to the cluster file, then run `workbench reload`.",
)


def _describe(host: Host) -> Facts:
    total = None if host.cpus is None else cells.resources(host.cpus, host.mem_mb, host.gpus or 0)
    until = f" until {cells.clock(host.free_until)}" if host.free_until else ""
    measured = host.used_cpus is not None and cells.resources(round(host.used_cpus, 1), host.used_mem_mb)
    reached = f" over {host.transport}" + (f", runner pid {host.runner_pid}" if host.runner_pid else "")
    return [
        ("Host", [(f"{host.name}  ", "text"), *cells.state(host.state)]),
        ("Reason" if _answers(host) else "Last error", host.reason and _note(host)),
        ("Has", total or "not known until it answers"),
        ("Free", total and cells.resources(host.free.cpus, host.free.mem_mb, host.free.gpus) + until),
        ("Measured", f"{measured} in use by anyone, inside Workbench or not" if measured else None),
        ("Tasks", str(host.tasks)),
        ("Attributes", _attributes(host)),
        ("Partitions", ", ".join(host.partitions)),
        ("Last contact", (cells.clock(host.last_contact) if host.last_contact else "never") + reached),
    ]


def _ask_drain(hosts: Sequence[Host]) -> Question:
    return Question(
        f"Drain {cells.count(len(hosts), 'host')}?",
        [[(f"{host.name}  ", "text"), (cells.count(host.tasks, "task"), "muted")] for host in hosts],
        "Nothing new starts on a drained host. What runs there goes on.",
        yes="Drain",
    )


def _drain(client: Client, hosts: Sequence[Host]) -> str:
    return f"Draining {compress(host.name for host in client.drain(*(host.name for host in hosts)))}."


def _undrain(client: Client, hosts: Sequence[Host]) -> str:
    return f"Undrained {compress(host.name for host in client.undrain(*(host.name for host in hosts)))}."


class HostsView(TableView):
    TITLE = "Hosts"
    KEY = "1"
    # A host that does not answer may be drained or not, so both actions apply to it.
    ACTIONS = (
        RowAction[Host](
            "hosts.drain",
            "d",
            "drain",
            "drain: start nothing new there",
            lambda host: host.state not in ("draining", "drained"),
            _drain,
            _ask_drain,
        ),
        RowAction[Host](
            "hosts.undrain", "u", "undrain", "undrain: take work again", lambda h: h.state != "up", _undrain
        ),
    )
    BINDINGS = [action.binding for action in ACTIONS]

    def __init__(self) -> None:
        super().__init__([Pane(HOSTS)], Details(FactsTab("Host", _describe)))

    def subscription(self) -> Subscription:
        return Subscription(("hosts",))

    def receive(self, changes: Changes) -> None:
        self.pane.table.update(changes.hosts, complete=changes.complete)
