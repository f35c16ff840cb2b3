"""The submit form. Its fields are those of `workbench submit`, so a new flag appears here by itself."""

from collections.abc import Iterator
from itertools import groupby

from textual.app import ComposeResult
from textual.binding import Binding
from textual.containers import Horizontal, Vertical, VerticalScroll
from textual.content import Content
from textual.screen import ModalScreen
from textual.widgets import Button, Checkbox, Input, Label, Static

from workbench.api.views import Job
from workbench.client import Client
from workbench.formats.jobfile import FIELDS, Field
from workbench.formats.plain import plain
from workbench.formats.units import format_bytes
from workbench.tui.cells import Cell, muted, to_content
from workbench.tui.dialogs.job_form import Form, check, command_line, command_of, flags_of
from workbench.tui.shell import shell_of

PER_ROW = 3
_COMMAND_HELP = "What to run, as you would type it in a shell. All else is optional."
_LABELS = {"cpus": "CPUs", "gpus": "GPUs", "mem": "Memory"}


class Switch(Checkbox):
    """Says its state in a word, where Textual's own box only changes colour."""

    def render(self) -> Content:
        return to_content([(" ✓ yes", "good")] if self.value else muted(" ○ no"))


class FormField(Horizontal):
    def __init__(self, name: str, value: str | bool, help: str, placeholder: str = "") -> None:
        super().__init__(id=f"field-{name}")
        self.flag = name
        self.label = _LABELS.get(name, name.replace("_", " ").capitalize())
        self.help = help
        self._given = value
        self.control: Input | Checkbox
        if isinstance(value, bool):
            self.control = Switch(value=value, compact=True)
        else:
            self.control = Input(plain(value), placeholder, compact=True, select_on_focus=False)

    @property
    def value(self) -> str | bool:
        # Control characters show as escapes. Unless the text is edited, it stands for the characters themselves.
        untouched = isinstance(self._given, str) and self.control.value == plain(self._given)
        return self._given if untouched else self.control.value

    def compose(self) -> ComposeResult:
        yield Label(self.label)
        yield self.control


class Problem(Static):
    def tell(self, message: str) -> None:
        self.update(to_content([(f"✗ {message}", "bad")]))
        self.display = bool(message)


class SubmitForm(ModalScreen[None]):
    AUTO_FOCUS = "#field-command Input"
    BINDINGS = [
        Binding("ctrl+s", "submit", "submit", id="form.submit"),
        Binding("escape", "dismiss", "close", id="form.close"),
        Binding("down", "app.focus_next", "next field", priority=True, id="form.next"),
        Binding("up", "app.focus_previous", "previous field", priority=True, id="form.previous"),
    ]

    def __init__(self, form: Form | None = None, title: str = "New job") -> None:
        super().__init__()
        self._given = form or {}
        self._title = title
        self._fields: dict[str, FormField] = {}
        self._problems: dict[str, Problem] = {}
        self._refusal = Problem()
        self._hint = Static(id="hint")
        self._cli = Static(id="cli")
        self._sending = False

    def compose(self) -> ComposeResult:
        with VerticalScroll(classes="dialog", can_focus=False) as dialog:
            dialog.border_title = to_content([(self._title, "accent")])
            keys = [("enter", "accent"), (" submit  ", "muted"), ("tab", "accent"), (" next  ", "muted")]
            dialog.border_subtitle = to_content([*keys, ("esc", "accent"), (" close", "muted")])
            command = FormField("command", self._given.get("command", ""), _COMMAND_HELP, "python train.py")
            with Vertical(classes="group"):
                yield from self._row([command, *(self._field(field) for field in FIELDS if field.name == "name")])
            others = (field for field in FIELDS if field.name != "name")
            for _, section in groupby(others, lambda field: field.section):
                fields = [self._field(field) for field in sorted(section, key=lambda field: field.kind == "switch")]
                with Vertical(classes="group"):
                    for start in range(0, len(fields), PER_ROW):
                        yield from self._row(fields[start : start + PER_ROW])
            yield self._hint
            yield self._refusal
            with Horizontal(id="last"):
                yield self._cli
                with Horizontal(classes="buttons"):
                    yield Button("Submit", compact=True)

    def _field(self, field: Field) -> FormField:
        value = self._given.get(field.name, False if field.kind == "switch" else "")
        return FormField(field.name, value, field.help, field.metavar.lower())

    def _row(self, fields: list[FormField]) -> Iterator[Horizontal | Problem]:
        yield Horizontal(*fields)
        for field in fields:
            self._fields[field.flag], self._problems[field.flag] = field, Problem()
            yield self._problems[field.flag]

    @property
    def _form(self) -> Form:
        return {name: field.value for name, field in self._fields.items()}

    def on_mount(self) -> None:
        self._show_command_line()

    def on_descendant_focus(self) -> None:
        field = self.focused and self.focused.parent
        if isinstance(field, FormField) and not self._sending:
            self._tell(muted(field.help))

    def on_input_changed(self, event: Input.Changed) -> None:
        assert isinstance(event.input.parent, FormField)
        self._show_problem(event.input.parent.flag, "")
        self._show_command_line()

    def on_checkbox_changed(self) -> None:
        self._show_command_line()

    def on_input_submitted(self) -> None:
        self.action_submit()

    def on_button_pressed(self) -> None:
        self.action_submit()

    def _tell(self, hint: Cell) -> None:
        self._hint.update(to_content(hint))

    def _show_command_line(self) -> None:
        self._cli.update(to_content([("$ ", "muted"), (command_line(self._form), "busy")]))

    def _show_problem(self, name: str, message: str) -> None:
        self._problems[name].tell(message and f"{self._fields[name].label}: {message}")
        self._fields[name].set_class(bool(message), "wrong")

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool | None:
        # Closing would not call back a submission that is on its way, and a second one would run the job twice.
        return not (self._sending and action in ("submit", "dismiss"))

    def action_submit(self) -> None:
        if self._sending:
            return
        self._sending = True
        self._refusal.tell("")
        self._tell([("Submitting…", "busy")])
        form, background = self._form, shell_of(self).background

        def progress(done: int, total: int) -> None:
            background.deliver(self, self._tell, f"Sending files: {format_bytes(done)} of {format_bytes(total)}")

        def send(client: Client) -> Job | dict[str, str]:
            return check(form) or client.submit(command_of(form), progress=progress, **flags_of(form))

        background.call(self, send, self._answered, self._refused)

    def _answered(self, answer: Job | dict[str, str]) -> None:
        if isinstance(answer, Job):
            shell = shell_of(self)
            shell.toast("\n".join([f"Submitted job {answer.id}.", *answer.notes]))
            self.dismiss()
            shell.show_job(answer)
            return
        self._refused("")
        for name in self._fields:
            self._show_problem(name, answer.get(name, ""))
        self._fields[next(iter(answer))].control.focus()

    def _refused(self, message: str) -> None:
        self._sending = False
        self._refusal.tell(" ".join(message.split("\n")))
        self.on_descendant_focus()
