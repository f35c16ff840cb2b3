"""The form that makes a new job from an old one's request and files."""

import shlex
from collections.abc import Iterator

from textual.containers import Vertical
from textual.widget import Widget

from workbench.client.client import Client
from workbench.formats.job.options import OPTIONS
from workbench.formats.text.units import format_bytes
from workbench.protocol.views import Job
from workbench.tui.context import context_of
from workbench.tui.dialogs.form import FormField, FormScreen, Problems
from workbench.tui.dialogs.job_form import Form, check_flags, flag_words, flags_of

_ROWS = (("cpus", "mem", "gpus"), ("time", "exclude", "grid"))
_SWITCHES = {
    "failed": "Only the tasks that did not succeed. Space turns a switch.",
    "restage": "Take today's files, not the old job's.",
}


class RerunForm(FormScreen[Job]):
    VERB = "Rerun"

    def __init__(self, job: Job, *, only_failed: bool) -> None:
        super().__init__({"failed": only_failed}, f"Run job {job.id} again: {job.name}")
        self._job = job
        self._background = context_of(self).background

    def groups(self) -> Iterator[Widget]:
        def field(name: str) -> FormField:
            option = next(each for each in OPTIONS if each.name == name)
            help = f"{option.help.partition(' Default:')[0]} Left empty, it stays."
            return FormField(name, "", help, option.text(self._job))

        switches = [FormField(name, self.given.get(name, False), help) for name, help in _SWITCHES.items()]
        rows = [*([field(name) for name in names] for names in _ROWS), switches]
        yield Vertical(*(part for fields in rows for part in self.row(fields)), classes="group")

    def command_line(self, form: Form) -> str:
        switches = (f"--{name}" for name in _SWITCHES if form[name])
        return shlex.join(["workbench", "rerun", str(self._job.id), *switches, *flag_words(form)])

    def check(self, form: Form) -> Problems:
        return check_flags(form)

    def send(self, client: Client, form: Form) -> Job:
        def progress(done: int, total: int) -> None:
            self._background.deliver(self, self.tell, f"Sending files: {format_bytes(done)} of {format_bytes(total)}")

        failed, restage = bool(form["failed"]), bool(form["restage"])
        return client.rerun(self._job.id or 0, failed=failed, restage=restage, progress=progress, **flags_of(form))

    def succeeded(self, job: Job) -> None:
        context = context_of(self)
        context.report(f"Submitted job {job.id}.", job.notes)
        self.dismiss(job)
        context.show_job(job)
