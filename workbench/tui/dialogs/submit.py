"""The submit form. Its fields are those of `workbench submit`, so a new flag appears here by itself."""

import time
from collections.abc import Iterable, Iterator
from itertools import groupby

from textual.containers import Vertical
from textual.content import Content
from textual.timer import Timer
from textual.widget import Widget
from textual.widgets import Collapsible, Static

from workbench.client.client import Client
from workbench.formats.job.options import OPTIONS, JobOption
from workbench.formats.text.hostnames import compress
from workbench.formats.text.units import format_bytes, format_duration
from workbench.protocol.views import Job
from workbench.tui.cells import Line, muted, resources, short_times, to_content
from workbench.tui.context import context_of
from workbench.tui.dialogs.form import FormField, FormScreen, Problems
from workbench.tui.dialogs.job_form import Form, check, command_line, command_of, file_of, flags_of
from workbench.tui.settings.hints import with_keys

PER_ROW = 3
COMMON = ("cpus", "mem", "gpus", "time", "deps", "grid")
"""Below the command, the name and the file. The other fields are folded away by section."""
_COMMAND_HELP = "What to run, as you would type it in a shell. All else is optional."
_FILE_HELP = "A job file or batch script. The other fields override it; a script takes Command as its arguments."
TYPING_PAUSE_S = 0.4
RECHECK_S = 5.0
TALL = 34


def preflight(client: Client, form: Form) -> list[Line]:
    """What would become of the form if it were submitted now. Nothing is queued, uploaded or fetched."""
    if not command_of(form) and not file_of(form):
        return [muted("Type a command to see where it fits and what the policy says.")]
    if problems := check(form):
        name, problem = next(iter(problems.items()))
        return [[(f"! Not tried, because of {name.replace('_', ' ')}: {problem}", "warning")]]
    job = client.submit(command_of(form) or None, file=file_of(form), dry_run=True, **flags_of(form))
    fit = (f"Fits now: {compress(job.fits_now)}", "good") if job.fits_now else ("No room now; it would wait", "warning")
    each = resources(job.cpus, job.mem_mb, job.gpus) + (f" for {format_duration(job.time_s)}" if job.time_s else "")
    verdict = [("✓ Accepted", "good"), (f" with {each}.  ", "muted"), fit]
    return [verdict, *([(short_times(note), "warning")] for note in job.notes)]


class SubmitForm(FormScreen[Job]):
    VERB = "Submit"
    DEFAULT_CSS = """
    SubmitForm #verdict { margin: 0 1; max-height: 4; }
    SubmitForm #field-file { min-width: 100%; }
    SubmitForm FormField Label { min-width: 12; }
    SubmitForm Collapsible { padding: 0; border: none; background: transparent; }
    SubmitForm Collapsible:focus-within { background-tint: transparent; }
    SubmitForm Collapsible Contents { padding: 0 0 1 0; }
    SubmitForm CollapsibleTitle { max-width: 100%; text-style: none; text-wrap: nowrap; text-overflow: ellipsis; }
    SubmitForm CollapsibleTitle:focus { background: $tone-selection; text-style: bold; }
    """
    VERTICAL_BREAKPOINTS = [(0, "short"), (TALL, "tall")]

    def __init__(self, form: Form | None = None, title: str = "New job") -> None:
        super().__init__(form or {}, title)
        self._background = context_of(self).background
        self._verdict = Static(id="verdict")
        self._next_preflight: Timer | None = None
        self._checking = False
        self.set_class(self.app.size.height < TALL, "short")  # The breakpoints apply only after the first frame.

    def groups(self) -> Iterator[Widget]:
        command = FormField("command", self.given.get("command", ""), _COMMAND_HELP, "python train.py")
        name = next(self.field(field) for field in OPTIONS if field.name == "name")
        file = FormField("file", self.given.get("file", ""), _FILE_HELP, "or a job file or batch script")
        yield Vertical(*self.row([command, name]), *self.row([file]), classes="group")
        by_name = {field.name: field for field in OPTIONS}
        yield Vertical(*self._rows([self.field(by_name[name]) for name in COMMON]), classes="group")
        others = (field for field in OPTIONS if field.name not in ("name", *COMMON))
        yield Vertical(*(self._fold(*section) for section in groupby(others, lambda it: it.section)), classes="group")
        yield self._verdict

    def _rows(self, fields: list[FormField]) -> list[Widget]:
        return [part for start in range(0, len(fields), PER_ROW) for part in self.row(fields[start:][:PER_ROW])]

    def _fold(self, section: str, options: Iterable[JobOption]) -> Collapsible:
        """It starts open if any of its fields is filled, so that nothing is submitted unseen."""
        fields = [self.field(each) for each in sorted(options, key=lambda each: each.kind == "switch")]
        names = ", ".join(field.flag.replace("_", "-") for field in fields)
        return Collapsible(
            *self._rows(fields),
            title=f"[$tone-text]{section:<22}[/][$tone-muted]{names}[/]",
            collapsed=not any(self.given.get(field.flag) for field in fields),
            collapsed_symbol="▸",
            expanded_symbol="▾",
        )

    def on_descendant_focus(self) -> None:
        if self.focused and isinstance(self.focused.parent, Collapsible) and not self.sending:
            self.tell(muted(with_keys(self.app, "Enter shows or hides these fields. {form.submit} submits.")))
        else:
            super().on_descendant_focus()

    def on_mount(self) -> None:
        self._run_preflight()

    def on_input_changed(self, event: object) -> None:
        self.on_checkbox_changed()

    def on_checkbox_changed(self) -> None:
        self._verdict.update(to_content(muted("Checking…")))
        self._preflight_in(TYPING_PAUSE_S)

    def _preflight_in(self, seconds: float) -> None:
        if self._next_preflight:
            self._next_preflight.stop()
        self._next_preflight = self.set_timer(seconds, self._run_preflight)

    def _run_preflight(self) -> None:
        """One at a time, since each may have to read all the files to stage."""
        if self._checking or self.sending:
            self._preflight_in(TYPING_PAUSE_S)
            return
        self._checking, form, began = True, self.form, time.monotonic()

        def answered(lines: list[Line]) -> None:
            self._checking = False
            if form == self.form:
                self._verdict.update(Content("\n").join(map(to_content, lines)))
                self._preflight_in(max(RECHECK_S, 20 * (time.monotonic() - began)))

        def refused(message: str) -> None:
            answered([[("✗ Would be refused: " + " ".join(short_times(message).split("\n")), "bad")]])

        self._background.call(self, lambda client: preflight(client, form), answered, refused)

    def command_line(self, form: Form) -> str:
        return command_line(form)

    def check(self, form: Form) -> Problems:
        return check(form)

    def send(self, client: Client, form: Form) -> Job:
        def progress(done: int, total: int) -> None:
            self._background.deliver(self, self.tell, f"Sending files: {format_bytes(done)} of {format_bytes(total)}")

        return client.submit(command_of(form) or None, file=file_of(form), progress=progress, **flags_of(form))

    def succeeded(self, job: Job) -> None:
        context = context_of(self)
        context.report(f"Submitted job {job.id}.", job.notes)
        self.dismiss(job)
        context.show_job(job)
