"""Hosts: what is free, who holds the rest, and until when."""

from textual.binding import Binding

from workbench.protocol.views import Changes
from workbench.tui.details.pane import Details, FactsTab
from workbench.tui.feed import Subscription
from workbench.tui.hosts.board import HostBoard, HostsPane
from workbench.tui.hosts.facts import describe_gpus, describe_host, describe_work
from workbench.tui.view import TableView
from workbench.tui.views.host_actions import HOST_ACTIONS


class HostsView(TableView):
    TITLE = "Hosts"
    KEY = "1"
    ACTIONS = HOST_ACTIONS
    KEYS_OF_PARTS = HostBoard.BINDINGS
    BINDINGS = [
        *(action.binding for action in ACTIONS),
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

    def action_switch(self) -> None:
        self._board.switch()
