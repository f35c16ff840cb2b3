"""The submit form. Its fields are those of `workbench submit`, so a new flag appears here by itself."""

from collections.abc import Iterator
from itertools import groupby

from textual.containers import Vertical
from textual.widget import Widget

from workbench.api.views import Job
from workbench.client import Client
from workbench.formats.jobfile import FIELDS
from workbench.formats.units import format_bytes
from workbench.tui.dialogs.form import FormField, FormScreen, Problems
from workbench.tui.dialogs.job_form import Form, check, command_line, command_of, flags_of
from workbench.tui.shell import shell_of

PER_ROW = 3
_COMMAND_HELP = "What to run, as you would type it in a shell. All else is optional."


class SubmitForm(FormScreen[Job]):
    VERB = "Submit"
    VERTICAL_BREAKPOINTS = [(0, "short"), (34, "tall")]

    def __init__(self, form: Form | None = None, title: str = "New job") -> None:
        super().__init__(form or {}, title)
        self._background = shell_of(self).background

    def groups(self) -> Iterator[Widget]:
        command = FormField("command", self.given.get("command", ""), _COMMAND_HELP, "python train.py")
        name = next(self.field(field) for field in FIELDS if field.name == "name")
        yield Vertical(*self.row([command, name]), classes="group")
        others = (field for field in FIELDS if field.name != "name")
        for _, section in groupby(others, lambda field: field.section):
            fields = [self.field(field) for field in sorted(section, key=lambda field: field.kind == "switch")]
            rows = [part for start in range(0, len(fields), PER_ROW) for part in self.row(fields[start:][:PER_ROW])]
            yield Vertical(*rows, classes="group")

    def command_line(self, form: Form) -> str:
        return command_line(form)

    def check(self, form: Form) -> Problems:
        return check(form)

    def send(self, client: Client, form: Form) -> Job:
        def progress(done: int, total: int) -> None:
            self._background.deliver(self, self.tell, f"Sending files: {format_bytes(done)} of {format_bytes(total)}")

        return client.submit(command_of(form), progress=progress, **flags_of(form))

    def succeeded(self, job: Job) -> None:
        shell = shell_of(self)
        shell.report(f"Submitted job {job.id}.", job.notes)
        self.dismiss(job)
        shell.show_job(job)
