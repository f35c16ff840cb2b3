"""Services, one row each, and the replicas of the one that is opened."""

from collections.abc import Sequence
from typing import Any

from textual.binding import Binding

from workbench.client.client import Client
from workbench.protocol.views import Changes, Replica, Service
from workbench.tui.context import context_of
from workbench.tui.details.pane import Details, Facts, FactsTab, FetchedTab
from workbench.tui.details.service import ReplicaLog, describe_spec, describe_state, fetch_history
from workbench.tui.dialogs.service import ApplyForm, ScaleForm
from workbench.tui.feed import Subscription
from workbench.tui.view import TableView
from workbench.tui.views.service_actions import SERVICE_ACTIONS, stays
from workbench.tui.views.service_rows import REPLICAS, SERVICES
from workbench.tui.widgets.pane import Pane


class ServicesView(TableView):
    TITLE = "Services"
    KEY = "5"
    ACTIONS = SERVICE_ACTIONS
    BINDINGS = [
        Binding("enter", "open", "open", tooltip="list the service's replicas", id="services.open"),
        Binding("a", "apply", "apply", tooltip="apply an app definition, after a preview", id="services.apply"),
        Binding("c", "scale", "scale", tooltip="change the count, after a preview", id="services.scale"),
        *(action.binding for action in ACTIONS),
        Binding("l", "details('Logs')", "logs", tooltip="the replica's log; again to zoom", id="services.logs"),
        Binding("e", "switch_stream", "stdout/err", tooltip="switch stdout and stderr", id="services.stream"),
        Binding("w", "details('Why')", "why", tooltip="the state on each host, and why", id="services.why"),
        Binding("y", "details('History')", "history", show=False, tooltip="its history", id="services.history"),
        Binding("i", "details('Spec')", "spec", show=False, tooltip="its definition", id="services.spec"),
    ]

    def __init__(self) -> None:
        self._services, self._replicas = Pane(SERVICES), Pane(REPLICAS)
        self._log_tab = ReplicaLog()
        details = Details(
            self._log_tab,
            FactsTab("Why", describe_state),
            FetchedTab("History", self._fetch_history, lambda row: row.task if isinstance(row, Replica) else row.id),
            FactsTab("Spec", self._describe),
        )
        super().__init__([self._services, self._replicas], details)
        self._opened: Service | None = None
        self._last_file = ""

    def subscription(self) -> Subscription:
        return Subscription(("services",))

    def receive(self, changes: Changes) -> None:
        if changes.services is None:
            return
        self._services.table.update(changes.services, complete=True)
        if self._opened:
            self._opened = self._services.table.rows.by_id.get(self._opened.id)
            if self._opened:
                self._list_replicas(self._opened)
            else:
                self._open(None)
        self.refresh_bindings()

    @property
    def targets(self) -> Sequence[Service]:
        """Actions are on whole services, also among the replicas."""
        return [self._opened] if self._opened else self._services.table.targets

    def visible_panes(self) -> Sequence[Pane[Any]]:
        return [self._replicas if self._opened else self._services]

    def can_go_up(self) -> bool:
        return self._opened is not None

    def go_up(self) -> None:
        if self._opened:
            self._open(None)

    def _open(self, service: Service | None) -> None:
        self._opened = service
        self._replicas.clear_filter()
        self._replicas.table.reset()
        if service:
            self._list_replicas(service)
        self.pane = self.visible_panes()[0]
        self.zoom_to(None)

    def _list_replicas(self, service: Service) -> None:
        self._replicas.set_breadcrumb("Services", service.id, f"{service.healthy}/{service.desired} ready")
        self._replicas.table.update(service.replicas, complete=True)

    def _service_of(self, row: Service | Replica) -> Service | None:
        return row if isinstance(row, Service) else self._opened

    def _describe(self, row: Service | Replica) -> Facts:
        return describe_spec(service) if (service := self._service_of(row)) else []

    def _fetch_history(self, client: Client, row: Service | Replica) -> Facts:
        return fetch_history(client, service, row) if (service := self._service_of(row)) else []

    @property
    def _service(self) -> Service | None:
        return self._opened or self._services.table.selected

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool | None:
        if action == "switch_stream":
            return self.details.display and self.details.tab is self._log_tab and self.subject is not None
        if action == "scale":
            return self._service is not None and stays(self._service)
        return super().check_action(action, parameters)

    def action_open(self) -> None:
        if self._opened:
            super().action_open()
        else:
            self._open(self._services.table.selected)

    def action_switch_stream(self) -> None:
        self._log_tab.switch_stream()

    def action_apply(self) -> None:
        form = ApplyForm(self._last_file)

        def closed(_: object) -> None:
            self._last_file = str(form.form["file"])

        self.app.push_screen(form, closed)

    def action_scale(self) -> None:
        if (service := self._service) is None or not self.check_owns([service]):
            return
        if service.instances == "*":
            context_of(self).complain(
                f"{service.id} runs on every matching host, so it cannot be scaled. "
                "Change its constraints or instances, and apply it again."
            )
        else:
            self.app.push_screen(ScaleForm(service))
