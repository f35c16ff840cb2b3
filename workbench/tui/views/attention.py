"""Attention: what an operator should look at, and the way to each."""

from textual.binding import Binding

from workbench.client.client import Client
from workbench.protocol.views import Concern
from workbench.tui import cells
from workbench.tui.cells import NOTHING, Line
from workbench.tui.context import context_of
from workbench.tui.details.pane import Details, Facts, FactsTab
from workbench.tui.owners import owner
from workbench.tui.places import go_to
from workbench.tui.views.polled import PolledView
from workbench.tui.widgets.rows import Column, Listing, natural

LOOKS = {"error": ("✗", "bad"), "warning": ("!", "warning"), "note": ("·", "muted")}
KINDS = {
    "host_unreachable": ("no answer", "`workbench doctor` tests the login. If it is off for good, declare it dead."),
    "host_sick": ("sick host", "It takes no new work until the cause is mended."),
    "host_drained": ("drained", "It takes no new work until it is undrained."),
    "disk_full": ("disk full", "`workbench gc` clears the files of ended jobs."),
    "memory_full": ("memory full", "The kernel may soon kill a process there."),
    "gpu_unknown": ("GPU fault", "Such a GPU is not offered. Run nvidia-smi on the host."),
    "outside_use": ("outside use", "Such a GPU is not offered until those processes end."),
    "idle_gpus": ("idle GPU", "Ask its owner, or cancel it. `idle_gpus.stop_after` has such jobs stopped."),
    "unused_booking": ("unused lease", "Ask its owner, or cancel it."),
    "booking_at_risk": ("at risk", "Bring the host back, or cancel the booking and make another."),
    "rollout_stalled": ("stalled", "Read its replicas' logs, or roll it back."),
    "service_degraded": ("degraded", "Its replicas say what each lacks."),
    "long_wait": ("long wait", "The job's Why tab names what is in its way."),
}
"""The name of each kind, and what can be done about it."""


def _kind(concern: Concern) -> Line:
    glyph, tone = LOOKS.get(concern.level, LOOKS["note"])
    return [(f"{glyph} {KINDS[concern.kind][0] if concern.kind in KINDS else concern.kind}", tone)]


def _gravity(concern: Concern) -> tuple[int, float, str]:
    level = list(LOOKS).index(concern.level) if concern.level in LOOKS else len(LOOKS)
    return level, cells.instant_order(concern.since), natural(concern.subject)


CONCERNS = Listing[Concern](
    title="Attention",
    columns=[
        Column("WHAT", 9, _kind, lambda it: it.kind),
        Column("ABOUT", 16, lambda it: it.subject, lambda it: natural(it.subject), grow=1),
        Column(
            "USER",
            4,
            lambda it: [owner(it.user)] if it.user else NOTHING,
            lambda it: it.user or "",
            is_id=True,
        ),
        Column("FOR", 3, lambda it: cells.age(it.since), lambda it: cells.instant_order(it.since), right=True),
        Column("WHY", 12, lambda it: cells.short_times(it.message), grow=1),
    ],
    identify=lambda it: (it.kind, it.subject),
    words=lambda it: (_kind(it)[0][0], it.level, it.subject, it.user, it.host, it.message),
    order=_gravity,
    empty="Nothing needs attention.",
    streams=True,
    fields={"user": lambda it: [it.user], "host": lambda it: [it.host], "state": lambda it: [it.level]},
    is_fitted=True,
)


def _describe(concern: Concern) -> Facts:
    return [
        (
            "What",
            [*_kind(concern), (f"  {concern.subject}  ", "text"), *([owner(concern.user)] if concern.user else [])],
        ),
        ("Why", cells.short_times(concern.message)),
        ("Since", cells.clock(concern.since) if concern.since else None),
        ("Next", KINDS[concern.kind][1] if concern.kind in KINDS else None),
    ]


class AttentionView(PolledView[Concern]):
    TITLE = "Attention"
    KEY = "9"
    ROOMY = (60, 20)  # The list is short, and a narrow one cuts its reasons.
    BINDINGS = [
        Binding("enter", "open", "go to it", tooltip="go to its host, job, lease or service", id="attention.go"),
        Binding("i", "details('Concern')", "details", tooltip="all of it, and what to do", id="attention.info"),
    ]

    def __init__(self) -> None:
        super().__init__(CONCERNS, Details(FactsTab("Concern", _describe)))

    def fetch(self, client: Client) -> list[Concern]:
        return client.attention()

    def show_rows(self, rows: list[Concern]) -> None:
        super().show_rows(rows)
        context_of(self).show_concerns(rows)

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool | None:
        return self.subject is not None if action == "open" else super().check_action(action, parameters)

    def action_open(self) -> None:
        go_to(context_of(self), self.subject)
