"""Offers: what is free now and until when, above what the scheduler lately offered to whom."""

from textual.binding import Binding

from workbench.protocol.views import Changes, Job, Offer
from workbench.tui import cells
from workbench.tui.cells import NOTHING, Cell
from workbench.tui.context import context_of
from workbench.tui.details.pane import Details, Facts, FactsTab
from workbench.tui.dialogs.launch import LaunchDialog
from workbench.tui.feed import Subscription
from workbench.tui.settings.hints import with_keys
from workbench.tui.view import TableView
from workbench.tui.widgets.pane import Pane
from workbench.tui.widgets.rows import Column, Listing, natural


def _is_free_now(offer: Offer) -> bool:
    return offer.state == "open" and offer.expires_at is None


def _reason(offer: Offer) -> Cell:
    if offer.state == "open" and offer.expires_at is not None:
        return f"expires in {cells.span(max(0, -cells.seconds_between(offer.expires_at)))}"
    return cells.reason(offer.state, offer.reason)


def _for_whom(offer: Offer) -> Cell:
    return cells.muted("any role") if offer.role == "*" else f"{offer.role} alone"


def _free_for(offer: Offer) -> Cell:
    if offer.until is None:
        return cells.muted("no booking ahead")
    return [(cells.clock(offer.until), "text"), (f"  in {cells.span(-cells.seconds_between(offer.until))}", "muted")]


def _until(offer: Offer) -> Cell:
    return cells.clock(offer.until) if offer.until else NOTHING


_HOST = Column[Offer]("HOST", 10, lambda offer: offer.host, lambda offer: natural(offer.host), grow=1)
_CPUS = Column[Offer]("CPUS", 5, lambda offer: cells.number(offer.cpus), lambda offer: offer.cpus, right=True)
_MEM = Column[Offer]("MEM", 6, lambda offer: cells.size(offer.mem_mb), lambda offer: offer.mem_mb, right=True)
_GPUS = Column[Offer](
    "GPUS", 5, lambda o: cells.number(o.gpus) if o.gpus else NOTHING, lambda o: o.gpus, minor=3, right=True
)

FREE = Listing[Offer](
    title="Free now",
    columns=[
        _HOST,
        _CPUS,
        _MEM,
        _GPUS,
        Column("UNTIL", 23, _free_for, lambda offer: cells.instant_order(offer.until)),
        Column("FOR", 12, _for_whom, lambda offer: offer.role, grow=9),
    ],
    identify=lambda offer: (offer.host, offer.role),  # The id changes whenever the amount does.
    words=lambda offer: (offer.host, offer.role),
    order=lambda offer: natural(offer.host),
    empty="Nothing is free. Press {app.hosts} to see the hosts, or {app.leases} to see who holds them.",
)

RECENT = Listing[Offer](
    title="Recent offers",
    columns=[
        _HOST,
        _CPUS,
        _MEM,
        _GPUS,
        Column("UNTIL", 12, _until, lambda offer: cells.instant_order(offer.until), minor=2),
        Column("ROLE", 8, lambda offer: offer.role, lambda offer: offer.role),
        Column(
            "JOB",
            5,
            lambda o: NOTHING if o.job is None else str(o.job),
            lambda o: o.job or 0,
            minor=1,
            right=True,
            is_id=True,
        ),
        Column("AGE", 4, lambda offer: cells.age(offer.made_at), lambda offer: -offer.id, minor=4, right=True),
        Column("OUTCOME", 11, lambda offer: cells.state(offer.state), lambda offer: offer.state),
        Column("REASON", 17, _reason, grow=8),
    ],
    identify=lambda offer: offer.id,
    words=lambda offer: (offer.host, offer.role, offer.job, offer.state, offer.reason),
    order=lambda offer: -offer.id,
    empty="No offers yet. They are made when work waits: press {submit.new} to submit a job.",
    streams=True,
)


def _describe(offer: Offer) -> Facts:
    amount = f"{cells.resources(offer.cpus, offer.mem_mb, offer.gpus)} on {offer.host}"
    if _is_free_now(offer):
        return [("Free", amount), ("Until", _free_for(offer)), ("For", _for_whom(offer))]
    return [
        ("Offered", f"{amount} to {offer.role}, at {cells.clock(offer.made_at)}"),
        ("Until", cells.clock(offer.until) if offer.until else cells.muted("no booking ahead")),
        ("Outcome", [*cells.state(offer.state), ("" if offer.job is None else f"  job {offer.job}", "text")]),
        ("Share", None if offer.share is None else f"{offer.share:.0%} after its weight of {offer.weight:g}"),
        ("Reason", _reason(offer) if offer.state == "open" else cells.short_times(offer.reason or "")),
    ]


class OffersView(TableView):
    TITLE = "Offers"
    KEY = "2"
    BINDINGS = [
        Binding("l", "launch", "launch", tooltip="start a held or waiting job on the marked hosts", id="offers.launch"),
        Binding("p", "pause", "pause", tooltip="hold the recent offers still, or go on", id="offers.pause"),
    ]

    def __init__(self) -> None:
        self._free, self._recent = Pane(FREE, id="free"), Pane(RECENT)
        super().__init__([self._free, self._recent], Details(FactsTab("Offer", _describe)))
        self._latest: list[Offer] = []
        self._paused = False
        self._transports: dict[str, str] = {}

    def subscription(self) -> Subscription:
        return Subscription(("offers", "hosts"))

    def receive(self, changes: Changes) -> None:
        self._transports |= {host.name: host.transport for host in changes.hosts}
        if changes.offers is not None and (changes.complete or changes.offers != self._latest):
            self._latest = changes.offers
            self._free.table.update(filter(_is_free_now, self._latest), complete=True)
            self._show_recent()

    def _show_recent(self) -> None:
        if not self._paused:
            self._recent.table.update((offer for offer in self._latest if not _is_free_now(offer)), complete=True)

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool | None:
        return bool(self._launchable) if action == "launch" else super().check_action(action, parameters)

    @property
    def _launchable(self) -> list[str]:
        return list(dict.fromkeys(offer.host for offer in self.targets if self._transports.get(offer.host) != "slurm"))

    def action_launch(self) -> None:
        context, hosts = context_of(self), self._launchable

        def choose(jobs: list[Job]) -> None:
            if self.screen.is_active:  # The key may have been pressed twice.
                context.push_screen(LaunchDialog(hosts, jobs), self.unmark_if)

        context.background.call(self, lambda client: client.jobs(), choose, context.complain)

    def action_pause(self) -> None:
        self._paused = not self._paused
        self._recent.set_remark(with_keys(self.app, "‖ paused; {offers.pause} goes on") if self._paused else "")
        self._show_recent()
