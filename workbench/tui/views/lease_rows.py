"""Leases as rows of a table, their details, and cancelling them."""

from collections.abc import Callable, Sequence

from workbench.client.client import Client
from workbench.formats.text.hostnames import compress
from workbench.protocol.views import Lease, Segment
from workbench.tui import cells
from workbench.tui.actions import Action, DialogAction, RowAction
from workbench.tui.cells import NOTHING, Cell, is_endless, is_live
from workbench.tui.context import AppContext
from workbench.tui.details.pane import Facts
from workbench.tui.dialogs.booking import ExtendForm
from workbench.tui.dialogs.confirm import Question
from workbench.tui.dialogs.submit import SubmitForm
from workbench.tui.owners import owner
from workbench.tui.settings.hints import key_of
from workbench.tui.terminal import open_shell
from workbench.tui.timeline.bars import is_at_risk, is_reservation
from workbench.tui.widgets.rows import Column, Listing


def _state(lease: Lease) -> Cell:
    return [("! at risk", "bad")] if is_at_risk(lease) else cells.state(lease.state)


def _holds(lease: Lease) -> str:
    if lease.exclusive:
        return cells.count(lease.nodes, "whole host")
    return (f"{lease.nodes} × " if lease.nodes > 1 else "") + cells.resources(lease.cpus, lease.mem_mb, lease.gpus)


def _end(lease: Lease) -> Cell:
    is_open = is_endless(lease) or (lease.open_ended and is_live(lease))
    return cells.muted("open-ended") if is_open else cells.clock(lease.end)


def _work(lease: Lease) -> Cell:
    if len(lease.tasks) == 1:
        return lease.tasks[0]
    return NOTHING if lease.job is None else str(lease.job)


LEASES = Listing[Lease](
    title="Leases",
    columns=[
        Column("ID", 5, lambda lease: str(lease.id), lambda lease: lease.id, right=True, is_id=True),
        Column(
            "NAME",
            12,
            lambda lease: "↻" * (lease.series is not None) + lease.name,
            lambda lease: lease.name.casefold(),
            grow=2,
        ),
        Column("USER", 5, lambda lease: [owner(lease.user)], lambda lease: lease.user, is_id=True),
        Column("STATE", 11, _state, lambda lease: lease.state),
        Column("KIND", 11, lambda lease: cells.muted(lease.kind), lambda lease: lease.kind, minor=5),
        Column("TASK", 7, _work, lambda lease: lease.job or 0, minor=2),
        Column("ROLE", 7, lambda lease: lease.role, lambda lease: lease.role, minor=6),
        Column("HOSTS", 14, lambda lease: compress(lease.hosts) or NOTHING, lambda lease: lease.hosts, grow=1),
        Column("HOLDS", 12, _holds, lambda lease: lease.cpus * lease.nodes, minor=1),
        Column(
            "START", 12, lambda lease: cells.clock(lease.start), lambda lease: cells.instant_order(lease.start), minor=1
        ),
        Column("END", 12, _end, lambda lease: cells.instant_order(lease.end)),
    ],
    identify=lambda lease: lease.id,
    words=lambda it: (
        *(it.id, it.name, it.state, "at risk" * is_at_risk(it), it.kind, it.user, it.role),
        *(*it.tasks[:1], *it.hosts),
    ),
    order=lambda lease: (not is_live(lease), -lease.id),
    empty="Nothing runs or is booked. Press {leases.book} to book.",
    streams=True,
    fields={"user": lambda it: [it.user], "host": lambda it: it.hosts, "state": lambda it: [it.state]},
    is_fitted=True,
)


def describe_lease(lease: Lease) -> Facts:
    role = "" if lease.role == lease.user else f", role {lease.role}"
    role += f", open to {lease.open_to.replace('*', 'all')}" if lease.open_to else ""
    tasks = f" for {'task' if len(lease.tasks) == 1 else 'tasks'} {', '.join(lease.tasks)}" if lease.tasks else ""
    tasks += f", in lease {lease.within}" if lease.within else ""
    return [
        (
            "Lease",
            [
                (f"{lease.id} {lease.name}  ", "text"),
                *cells.state(lease.state),
                (f"  {lease.kind}, ", "muted"),
                owner(lease.user),
                (role, "muted"),
            ],
        ),
        ("Reason", lease.reason and [(cells.short_times(lease.reason), "bad" if is_at_risk(lease) else "text")]),
        ("Service", lease.service and f"{lease.service}: scale or remove it in Services"),
        ("Holds", _holds(lease) + (f" on {compress(lease.hosts)}" if lease.hosts else "") + tasks),
        *_describe_segments(lease),
    ]


def _describe_segments(lease: Lease) -> Facts:
    if is_endless(lease):
        return [("Run", [(f"from {cells.clock(lease.start)}", "text"), ("  for as long as its service", "muted")])]
    assumed = " (assumed: the work has no time limit)" if lease.open_ended and is_live(lease) else ""
    return [
        (
            segment.kind.capitalize(),
            [
                (f"{cells.clock(segment.start)} to {cells.clock(segment.end)}", "text"),
                (f"  {cells.elapsed(segment.start, segment.end)}{assumed * (segment.kind == 'run')}", "muted"),
                (_elsewhere(segment, lease), "text"),
            ],
        )
        for segment in lease.segments
    ]


def _elsewhere(segment: Segment, lease: Lease) -> str:
    return f"  on {compress(segment.hosts)}" if segment.hosts and set(segment.hosts) != set(lease.hosts) else ""


def _ask_cancel(leases: Sequence[Lease]) -> Question:
    effects = ["Jobs submitted into a reservation are cancelled with it."] * any(map(is_reservation, leases))
    effects += ["The tasks under a job's lease are cancelled with it."] * any(it.job is not None for it in leases)
    effects += ["The hosts of a maintenance window take work again."] * any(it.kind == "maintenance" for it in leases)
    what = cells.count(len(leases), "lease")
    return Question(f"Cancel {what}?", list(map(cells.lease_summary, leases)), " ".join(effects), f"Cancel {what}")


def _cancel(client: Client, leases: Sequence[Lease]) -> str:
    client.lease_cancel(*(lease.id for lease in leases))
    return f"Cancelled lease {leases[0].id}." if len(leases) == 1 else f"Cancelled {len(leases):,} leases."


def _ask_cancel_series(leases: Sequence[Lease]) -> Question:
    effect = "All that is left of the series is cancelled, with the jobs that were submitted into it."
    return Question("Cancel the whole series?", list(map(cells.lease_summary, leases)), effect, "Cancel the series")


def _cancel_series(client: Client, leases: Sequence[Lease]) -> str:
    return f"Cancelled {cells.count(len(client.lease_cancel(*(it.id for it in leases), series=True)), 'lease')}."


def _is_changeable(lease: Lease) -> bool:
    """A service's lease comes and goes with the service."""
    return is_live(lease) and lease.service is None


def _takes_work(lease: Lease) -> bool:
    return _is_changeable(lease) and is_reservation(lease)


def _on_one(
    key: str,
    name: str,
    label: str,
    help: str,
    applies: Callable[[Lease], bool],
    opens: Callable[[AppContext, Lease], object],
) -> Action[Lease]:
    def on_the_only(context: AppContext, leases: Sequence[Lease], done: Callable[[], None]) -> None:
        if len(leases) > 1:
            context.complain(
                f"This takes one lease, not {len(leases):,}. Press {key_of(context, 'view.back')} to unmark."
            )
        else:
            opens(context, leases[0])

    return DialogAction(f"leases.{name}", key, label, help, applies, opens=on_the_only)


def _submit_into(context: AppContext, lease: Lease) -> None:
    context.push_screen(SubmitForm({"in": str(lease.id)}, f"New job in lease {lease.id} {lease.name}"))


LEASE_ACTIONS = (
    _on_one("i", "submit", "job in it", "submit a job into the reservation", _takes_work, _submit_into),
    _on_one(
        "c",
        "shell",
        "shell",
        "open a shell inside the reservation",
        lambda lease: _takes_work(lease) and lease.state == "active",
        lambda context, lease: open_shell(context, "--in", str(lease.id)),
    ),
    _on_one(
        "e",
        "extend",
        "extend",
        "extend the lease",
        lambda lease: _is_changeable(lease) and not lease.open_ended,
        lambda context, lease: context.push_screen(ExtendForm(lease)),
    ),
    RowAction[Lease]("leases.cancel", "x", "cancel", "cancel, after asking", _is_changeable, _cancel, _ask_cancel),
    RowAction[Lease](
        "leases.cancel_series",
        "X",
        "cancel series",
        "cancel the rest of its series, after asking",
        lambda lease: is_live(lease) and lease.series is not None,
        _cancel_series,
        _ask_cancel_series,
    ),
)
