"""The form that copies jobs' results to this machine."""

import os
import shlex
from collections.abc import Iterator, Sequence

from textual.containers import Vertical
from textual.widget import Widget

from workbench.client.client import Client
from workbench.formats.text.units import format_bytes
from workbench.model.errors import InputError
from workbench.protocol.views import Job, Task
from workbench.tui import cells
from workbench.tui.context import context_of
from workbench.tui.dialogs.form import FormField, FormScreen, Problems
from workbench.tui.dialogs.job_form import Form, check_flags, flag_words, flags_of


class CollectForm(FormScreen[list[str]]):
    VERB = "Collect"
    DEFAULT_CSS = "CollectForm FormField { min-width: 100%; }"

    def __init__(self, rows: Sequence[Job | Task], patterns: Sequence[str] = ()) -> None:
        noun = "job" if isinstance(rows[0], Job) else "task"
        super().__init__(
            {}, f"Collect from {f'{noun} {rows[0].id}' if len(rows) == 1 else cells.count(len(rows), noun)}"
        )
        self._rows, self._patterns = rows, shlex.join(patterns)
        self._notes: list[str] = []
        self._background = context_of(self).background

    def groups(self) -> Iterator[Widget]:
        own = {shlex.join(row.collect) for row in self._rows if isinstance(row, Job)}
        several = " Each gets a folder there, named by its id." * (len(self._rows) > 1)
        folder = FormField("folder", "", f"Where the files go, on this machine.{several}", os.getcwd())
        help = "Patterns such as out/*.csv, with spaces between. Left empty, the job's own."
        patterns = FormField("collect", self._patterns, help, own.pop() if len(own) == 1 else "")
        yield Vertical(*self.row([folder]), *self.row([patterns]), classes="group")

    def _destinations(self, form: Form) -> list[tuple[str, str]]:
        """Results often share their names, so several rows must not share a folder."""
        folder = os.path.expanduser(str(form["folder"]).strip() or ".")
        ids = [str(row.id) for row in self._rows]
        return [(target, os.path.join(folder, target) if len(ids) > 1 else folder) for target in ids]

    def command_line(self, form: Form) -> str:
        first, *others = self._destinations(form)
        line = shlex.join(["workbench", "collect", *first, *flag_words({"collect": form["collect"]})])
        return line + f"  # and {len(others):,} more" * bool(others)

    def check(self, form: Form) -> Problems:
        return check_flags({"collect": form["collect"]})

    def send(self, client: Client, form: Form) -> list[str]:
        def progress(done: int, total: int) -> None:
            self._background.deliver(self, self.tell, f"Copying: {format_bytes(done)} of {format_bytes(total)}")

        patterns = flags_of({"collect": form["collect"]}).get("collect", ())
        self._notes, paths = [], []
        for target, folder in self._destinations(form):
            paths += client.collect(target, folder, collect=patterns, progress=progress, note=self._notes.append)
        if not paths:
            raise InputError(" ".join(self._notes[:3]) or "No file matches. Try other patterns.")
        return paths

    def succeeded(self, paths: list[str]) -> None:
        context_of(self).report(f"Collected {cells.count(len(paths), 'file')}.", self._notes[:5])
        self.dismiss(paths)
