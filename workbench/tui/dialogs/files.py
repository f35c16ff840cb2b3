"""Browse the folder that a task runs or ran in, and look into its files."""

import glob
from collections.abc import Iterable
from datetime import datetime
from typing import NamedTuple

from textual.app import ComposeResult
from textual.binding import Binding
from textual.containers import Vertical
from textual.widgets import Static

from workbench.client.client import Client
from workbench.formats.text.units import format_bytes
from workbench.protocol import calls
from workbench.protocol.views import Job, Task, TaskFile
from workbench.tui import cells
from workbench.tui.context import context_of
from workbench.tui.details.pane import Details, Facts, FetchedTab
from workbench.tui.dialogs.collect import CollectForm
from workbench.tui.dialogs.popup import Popup
from workbench.tui.settings.hints import key_of
from workbench.tui.widgets.pane import Pane
from workbench.tui.widgets.rows import Column, Listing, natural

PREVIEW_BYTES, PREVIEW_LINES = 16 * 1024, 200


class Entry(NamedTuple):
    task: str
    path: str
    name: str
    size: int
    modified_at: datetime
    files: int
    """How many a folder holds, at any depth. 0 for a file."""


def entries_in(folder: str, files: Iterable[TaskFile]) -> list[Entry]:
    """`folder` is empty or ends in a slash."""
    found: dict[str, Entry] = {}
    for file in files:
        if file.path.startswith(folder):
            name, slash, _ = file.path[len(folder) :].partition("/")
            size, at, count = found[name][3:] if name in found else (0, file.modified_at, 0)
            latest = max(at, file.modified_at)
            found[name] = Entry(file.task, folder + name, name, size + file.size, latest, count + bool(slash))
    return list(found.values())


FILES = Listing[Entry](
    title="Files",
    columns=[
        Column(
            "NAME",
            20,
            lambda row: [(row.name + "/", "accent")] if row.files else row.name,
            lambda row: natural(row.name),
            grow=1,
        ),
        Column("SIZE", 8, lambda row: format_bytes(row.size), lambda row: row.size, right=True),
        Column("MODIFIED", 12, lambda row: cells.clock(row.modified_at), lambda row: row.modified_at),
        Column("FILES", 5, lambda row: f"{row.files:,}" if row.files else cells.NOTHING, minor=1, right=True),
    ],
    identify=lambda row: row.path,
    words=lambda row: [row.name],
    order=lambda row: (not row.files, natural(row.name)),
    is_fitted=True,
    empty="There are no files here.",
)


class FileBrowser(Popup[None]):
    DEFAULT_CSS = "FileBrowser > Vertical { margin-top: 1; } FileBrowser #keys { height: 1; padding: 0 1; }"
    AUTO_FOCUS = "Table"
    BINDINGS = [
        Binding("enter", "open", "open", id="files.open"),
        Binding("escape,backspace", "back", "back", id="files.back"),
        Binding("C", "collect", "copy here", id="files.collect"),
        Binding("r", "reload", "list again", id="files.reload"),
        Binding("q", "dismiss", "close", id="files.close"),
    ]

    def __init__(self, work: Job | Task) -> None:
        super().__init__()
        self._work = work
        self._files: list[TaskFile] = []
        self._folder = ""
        self._pane = Pane(FILES)
        self._details = Details(FetchedTab("Preview", self._preview, lambda row: row.path))

    def compose(self) -> ComposeResult:
        hints = (
            cells.key_hint(key_of(self.app, each.id), each.description, f"screen.{each.action}")
            for each in self.BINDINGS
            if isinstance(each, Binding) and each.id
        )
        with Vertical():
            yield self._pane
            yield self._details
            yield Static(cells.in_a_row(*hints), id="keys")

    def on_mount(self) -> None:
        self._details.set_active(True)
        self._enter("")
        self._pane.table.say_when_empty("Asking the host…")
        self.action_reload()

    def action_reload(self) -> None:
        def listed(files: list[TaskFile], trouble: str | None = None) -> None:
            self._files = files
            self._pane.table.say_when_empty(trouble)
            self._enter(self._folder)

        context_of(self).background.call(
            self, lambda client: client.files(self._target), listed, lambda trouble: listed([], trouble)
        )

    @property
    def _target(self) -> str:
        """A gang's id stands for its first rank."""
        work = self._work
        return f"{work.id}.0" if isinstance(work, Job) and work.nodes > 1 else str(work.id)

    def _enter(self, folder: str) -> None:
        if folder != self._folder:
            self._pane.clear_filter()
            self._pane.table.reset()
        self._folder = folder
        where = f"{self._files[0].task} on {self._files[0].host}" if self._files else self._target
        self._pane.set_breadcrumb(f"Files of {where}", *folder.split("/")[:-1])
        self._pane.table.update(entries_in(folder, self._files), complete=True)

    def _preview(self, client: Client, row: Entry) -> Facts:
        if row.files:
            return [("", cells.muted(f"{cells.count(row.files, 'file')}, {format_bytes(row.size)} in all."))]
        _, data = client._connection.call_for_bytes(calls.ReadResult(row.task, row.path, 0, PREVIEW_BYTES))
        if not data or b"\0" in data:
            return [("", cells.muted("It is not text." if data else "It is empty."))]
        lines = data.decode("utf-8-sig", "replace").expandtabs().splitlines()
        facts: list[tuple[cells.Cell, cells.Cell]] = [("", line or " ") for line in lines[:PREVIEW_LINES]]
        is_cut = len(lines) > PREVIEW_LINES or len(data) < row.size
        return facts + [("", cells.muted("… Copy it to read the rest."))] * is_cut

    def on_table_changed(self) -> None:
        self._details.show(self._pane.table.selected)

    def on_table_opened(self) -> None:
        self.action_open()

    def action_open(self) -> None:
        if (row := self._pane.table.selected) and row.files:
            self._enter(row.path + "/")
        elif row:
            self._fill_with_preview(True)

    def _fill_with_preview(self, fills: bool) -> None:
        self._pane.display = not fills
        self._details.set_subject(row.path if fills and (row := self._pane.table.selected) else "")
        self.set_focus(self._details.tab if fills else self._pane.table)

    def action_back(self) -> None:
        if self.focused is self._details.tab:
            self._fill_with_preview(False)
        elif self._pane.back_out():
            pass
        elif left := self._folder.removesuffix("/"):
            self._enter(left[: left.rfind("/") + 1])
            self._pane.table.select(left)
        else:
            self.dismiss()

    def action_collect(self) -> None:
        if rows := self._pane.table.targets:
            patterns = [glob.escape(row.path) for row in rows]
            self.app.push_screen(CollectForm([self._work], patterns))
