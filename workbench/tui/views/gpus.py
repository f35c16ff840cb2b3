"""GPUs: who holds each one, and whether they use it."""

from textual.binding import Binding

from workbench.client.client import Client
from workbench.protocol.views import Gpu
from workbench.tui.cells import to_content
from workbench.tui.context import context_of
from workbench.tui.details.pane import Details, FactsTab
from workbench.tui.hosts.names import drops_domains
from workbench.tui.places import Place, go_to_one_of
from workbench.tui.views.gpu_rows import GPUS, HISTORIES, HOSTS, describe_gpu, summary
from workbench.tui.views.polled import PolledView

HISTORY_WIDTHS = ((150, 30), (130, 20), (100, 12), (0, 6))
"""For a view at least so wide."""


def _work_on(gpu: Gpu | None) -> list[Place]:
    if gpu is None:
        return []
    jobs = [Place(job=holder.job, name=holder.name, user=holder.user) for holder in gpu.holders]
    return jobs or ([Place(lease=gpu.reservation)] if gpu.reservation else [])


class GpusView(PolledView[Gpu]):
    TITLE = "GPUs"
    KEY = "7"
    BINDINGS = [
        Binding("enter", "open", "its job", tooltip="go to the job or booking that holds it", id="gpus.go"),
        Binding("i", "details('GPU')", "details", tooltip="its holders and its last hour", id="gpus.info"),
        Binding("h", "host", "its host", tooltip="go to its host", id="gpus.host"),
    ]

    def __init__(self) -> None:
        super().__init__(GPUS, Details(FactsTab("GPU", describe_gpu)))

    def fetch(self, client: Client) -> list[Gpu]:
        return client.gpus()

    def show_rows(self, rows: list[Gpu]) -> None:
        super().show_rows(rows)
        self._choose_columns()
        if (counted := to_content(summary(rows) if rows else [])).markup != (self.pane.border_subtitle or ""):
            self.pane.border_subtitle = counted

    def on_resize(self) -> None:
        self._choose_columns()

    def _choose_columns(self) -> None:
        table, width = self.pane.table, self.app.size.width
        is_short = drops_domains({gpu.host for gpu in table.rows.by_id.values()}, width - 40)
        chosen = next(minutes for least, minutes in HISTORY_WIDTHS if width >= least)
        table.hide_columns(HOSTS[not is_short], *(column for each, column in HISTORIES.items() if each != chosen))

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool | None:
        if action in ("open", "host"):
            return self.subject is not None and (action == "host" or bool(_work_on(self.subject)))
        return super().check_action(action, parameters)

    def action_open(self) -> None:
        if places := _work_on(self.subject):
            go_to_one_of(context_of(self), places)

    def action_host(self) -> None:
        context_of(self).show_row("Hosts", self.subject.host)
