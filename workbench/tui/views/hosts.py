"""Hosts: what is free, who holds the rest, and until when."""

from textual.binding import Binding

from workbench.protocol.views import Changes
from workbench.tui.context import context_of
from workbench.tui.details.pane import Details, FactsTab
from workbench.tui.feed import Subscription
from workbench.tui.hosts.board import HostBoard, HostsPane
from workbench.tui.hosts.facts import describe_gpus, describe_host, describe_work
from workbench.tui.places import Place, go_to_one_of
from workbench.tui.view import TableView
from workbench.tui.views.host_actions import HOST_ACTIONS


class HostsView(TableView):
    TITLE = "Hosts"
    KEY = "1"
    ACTIONS = HOST_ACTIONS
    KEYS_OF_PARTS = HostBoard.BINDINGS
    BINDINGS = [
        *(action.binding for action in ACTIONS),
        Binding("enter", "go", "its job", tooltip="in the details: go to the work that runs there", id="hosts.go"),
        TableView.BINDINGS[0],  # A key that is bound here hides its other bindings, so Enter needs both.
        Binding("t", "switch", "grid/table", tooltip="switch table and compact grid", id="hosts.switch"),
        Binding("w", "details('Work')", "work", tooltip="the host's tasks and leases", id="hosts.work"),
        Binding("p", "details('GPUs')", "GPUs", show=False, tooltip="each GPU and its owner", id="hosts.gpus"),
        Binding("i", "details('Host')", "host", show=False, tooltip="meters, history and errors", id="hosts.info"),
    ]

    def __init__(self) -> None:
        pane = HostsPane()
        self._board = pane.board
        tabs = FactsTab("Host", describe_host), FactsTab("Work", describe_work), FactsTab("GPUs", describe_gpus)
        super().__init__([pane], Details(*tabs))

    def subscription(self) -> Subscription:
        return Subscription(("hosts", "leases"))

    def receive(self, changes: Changes) -> None:
        self._board.receive(changes)

    def _work(self) -> list[Place]:
        """Its jobs, or if it has none, whatever else holds it."""
        leases = self.subject.holding if self.subject else []
        jobs = [lease for lease in leases if lease.job is not None and not lease.service]
        places = (
            Place(it.service, it.job, None if it.job else it.id, name=it.name, user=it.user) for it in jobs or leases
        )
        return list(dict.fromkeys(places))

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool | None:
        if action == "go":
            return self._in_details and bool(self._work())
        return super().check_action(action, parameters)

    def action_go(self) -> None:
        go_to_one_of(context_of(self), self._work())

    def action_switch(self) -> None:
        self._board.switch()
