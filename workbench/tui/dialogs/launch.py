"""Choose a held or waiting job, and start it on the hosts that were marked."""

import shlex
from collections.abc import Sequence

from textual.app import ComposeResult
from textual.binding import Binding
from textual.containers import Vertical
from textual.screen import ModalScreen
from textual.widgets import Button, Static

from workbench.formats.text.hostnames import compress
from workbench.protocol.views import Job
from workbench.tui import cells
from workbench.tui.context import context_of
from workbench.tui.dialogs.form import Problem, last_line
from workbench.tui.settings.hints import key_of
from workbench.tui.widgets.pane import Pane
from workbench.tui.widgets.rows import Column, Listing


def _state(job: Job) -> str:
    """Of the tasks that a launch would start: an array may be running already."""
    return "held" if "held" in job.counts else "waiting"


def _needs(job: Job) -> str:
    each = "a whole host" if job.exclusive else cells.resources(job.cpus, job.mem_mb, job.gpus)
    return each if job.nodes == 1 else f"{job.nodes} nodes of {each}"


CANDIDATES = Listing[Job](
    title="Held and waiting jobs",
    columns=[
        Column("JOB", 5, lambda job: str(job.id), lambda job: job.id or 0, right=True, is_id=True),
        Column("NAME", 14, lambda job: job.name, lambda job: job.name, grow=2),
        Column("ROLE", 8, lambda job: job.role, lambda job: job.role, minor=1),
        Column("STATE", 10, lambda job: cells.state(_state(job)), _state),
        Column("NEEDS", 24, _needs, grow=3),
    ],
    identify=lambda job: job.id,
    words=lambda job: (job.id, job.name, job.role, _state(job)),
    order=lambda job: job.id or 0,
    empty="No job is held or waiting. Submit one with --hold to place it yourself.",
)


class LaunchDialog(ModalScreen[bool]):
    AUTO_FOCUS = "Table"
    BINDINGS = [
        Binding("enter", "launch", "launch", id="launch.launch"),
        Binding("escape", "close", "close", id="launch.close"),
    ]

    def __init__(self, hosts: Sequence[str], jobs: Sequence[Job]) -> None:
        super().__init__()
        self._hosts = hosts
        self._jobs = [job for job in jobs if job.counts.keys() & {"held", "waiting"}]
        self._pane = Pane(CANDIDATES)
        self._refusal = Problem()
        self._cli = Static(id="cli")
        self._sending = False

    def compose(self) -> ComposeResult:
        with Vertical(classes="dialog") as dialog:
            dialog.border_title = cells.to_content([(f"Launch on {compress(self._hosts)}", "accent")])
            dialog.border_subtitle = cells.in_a_row(
                cells.key_hint(key_of(self.app, "launch.launch"), "launch"),
                cells.key_hint(key_of(self.app, "launch.close"), "close", "screen.close"),
            )
            yield self._pane
            yield self._refusal
            yield last_line(self._cli, "Launch")

    def on_button_pressed(self, event: Button.Pressed) -> None:
        if event.button.id != "close":
            self.action_launch()
        elif not self._sending:
            self.dismiss(False)

    def on_mount(self) -> None:
        self._pane.table.update(self._jobs, complete=True)

    def on_table_changed(self) -> None:
        job = self._pane.table.selected
        command = shlex.join(["workbench", "launch", str(job.id) if job else "JOB", "--on", ",".join(self._hosts)])
        self._cli.update(cells.to_content([("$ ", "muted"), (command, "busy")]))

    def on_table_opened(self) -> None:
        self.action_launch()

    def action_close(self) -> None:
        if not self._sending and not self._pane.back_out():
            self.dismiss(False)

    def action_launch(self) -> None:
        job = self._pane.table.selected
        if self._sending or job is None or (job_id := job.id) is None:
            return
        self._sending = True
        self._refusal.tell("")
        context_of(self).background.call(
            self, lambda client: client.launch(job_id, on=self._hosts), self._launched, self._refused
        )

    def _launched(self, job: Job) -> None:
        context_of(self).report(f"Launched job {job.id}.", job.notes)
        self.dismiss(True)

    def _refused(self, message: str) -> None:
        self._sending = False
        self._refusal.tell(" ".join(message.split("\n")))
