"""What all forms share: errors under their field, input that survives a refusal, and the equivalent command."""

from collections.abc import Iterator
from typing import ClassVar, TypeVar

from textual.app import ComposeResult
from textual.binding import Binding
from textual.containers import Horizontal, VerticalScroll
from textual.content import Content
from textual.screen import ModalScreen
from textual.widget import Widget
from textual.widgets import Button, Checkbox, Collapsible, Input, Label, Static

from workbench.client.client import Client
from workbench.formats.job.options import JobOption
from workbench.formats.text.sanitize import plain
from workbench.tui.background import FAILURES
from workbench.tui.cells import Cell, Line, in_a_row, key_hint, muted, short_times, to_content
from workbench.tui.context import context_of
from workbench.tui.dialogs.job_form import Form
from workbench.tui.settings.hints import key_of

T = TypeVar("T")
Problems = dict[str, str]
"""What is wrong, by the name of the field."""

_LABELS = {"cpus": "CPUs", "gpus": "GPUs", "mem": "Memory", "gpu_mem": "GPU memory", "in": "In lease"}
_PLACEHOLDERS = {"constraint": "rack:IS:a"}
"""For flags whose own are too long for a field."""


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
            self.control = Input(plain(value), plain(placeholder), compact=True, select_on_focus=False)

    @property
    def value(self) -> str | bool:
        # Control characters show as escapes. Unless the text is edited, it stands for the characters themselves.
        untouched = isinstance(self._given, str) and self.control.value == plain(self._given)
        return self._given if untouched else self.control.value

    def compose(self) -> ComposeResult:
        yield Label(self.label)
        yield self.control


class Problem(Static):
    def tell(self, message: str, *advice: Line) -> None:
        if not message and not self.display:  # Each keystroke clears its field's problem, and a layout is slow.
            return
        self.update(Content("\n  ").join(map(to_content, [[(f"✗ {short_times(message)}", "bad")], *advice])))
        self.display = bool(message)


def _show(place: Static, cell: Cell) -> None:
    """Lay the form out again only if the text may need another number of lines."""
    old, new = place.content, to_content(cell)
    stays = isinstance(old, Content) and all(0 < it.cell_length <= place.size.width for it in (old, new))
    place.update(new, layout=not stays)


def last_line(command: Static, verb: str) -> Horizontal:
    """The equivalent command, and the buttons."""
    buttons = Horizontal(Button("Close", id="close", compact=True), Button(verb, compact=True), classes="buttons")
    return Horizontal(command, buttons, id="last")


class FormScreen(ModalScreen[T]):
    VERB: ClassVar[str]
    AUTO_FOCUS = "Input"
    BINDINGS = [
        Binding("ctrl+s", "submit", "submit", id="form.submit"),
        Binding("escape", "dismiss", "close", id="form.close"),
        Binding("down", "app.focus_next", "next field", priority=True, id="form.next"),
        Binding("up", "app.focus_previous", "previous field", priority=True, id="form.previous"),
    ]

    def __init__(self, form: Form, title: str) -> None:
        super().__init__()
        self.given = form
        self.sending = False
        self._title = title
        self._fields: dict[str, FormField] = {}
        self._problems: dict[str, Problem] = {}
        self._refusal = Problem()
        self._hint = Static(id="hint")
        self._cli = Static(id="cli")

    def groups(self) -> Iterator[Widget]:
        raise NotImplementedError

    def command_line(self, form: Form) -> str:
        raise NotImplementedError

    def check(self, form: Form) -> Problems:
        """Runs off the UI loop, as `send` does."""
        raise NotImplementedError

    def send(self, client: Client, form: Form) -> T:
        raise NotImplementedError

    def succeeded(self, result: T, /) -> None:
        raise NotImplementedError

    def advise(self, error: Exception) -> list[Line]:
        """What to show below a refusal."""
        return []

    def compose(self) -> ComposeResult:
        with VerticalScroll(classes="dialog", can_focus=False) as dialog:
            dialog.border_title = to_content([(self._title, "accent")])
            dialog.border_subtitle = in_a_row(
                key_hint("enter", self.VERB.lower()),
                key_hint("tab", "next"),
                key_hint(key_of(self.app, "form.close"), "close", "screen.dismiss"),
            )
            yield from self.groups()
            yield self._hint
            yield self._refusal
            yield last_line(self._cli, self.VERB)

    def fill(self, name: str, value: str | bool) -> None:
        control = self._fields[name].control
        if isinstance(control, Input):
            control.value = str(value)
        else:
            control.value = bool(value)

    def field(self, field: JobOption) -> FormField:
        value = self.given.get(field.name, False if field.kind == "switch" else "")
        return FormField(field.name, value, field.help, _PLACEHOLDERS.get(field.name, field.metavar.lower()))

    def row(self, fields: list[FormField]) -> Iterator[Horizontal | Problem]:
        yield Horizontal(*fields)
        for field in fields:
            self._fields[field.flag], self._problems[field.flag] = field, Problem()
            yield self._problems[field.flag]

    @property
    def form(self) -> Form:
        return {name: field.value for name, field in self._fields.items()}

    def on_mount(self) -> None:
        self._show_command_line()

    def on_descendant_focus(self) -> None:
        field = self.focused and self.focused.parent
        if isinstance(field, FormField) and not self.sending:
            self.tell(muted(field.help))

    def on_input_changed(self, event: Input.Changed) -> None:
        assert isinstance(event.input.parent, FormField)
        self._show_problem(event.input.parent.flag, "")
        self._show_command_line()

    def on_checkbox_changed(self) -> None:
        self._show_command_line()

    def on_input_submitted(self) -> None:
        self.action_submit()

    async def on_button_pressed(self, event: Button.Pressed) -> None:
        await self.run_action("dismiss" if event.button.id == "close" else "submit")

    def tell(self, hint: Cell) -> None:
        _show(self._hint, hint)

    def _show_command_line(self) -> None:
        _show(self._cli, [("$ ", "muted"), (self.command_line(self.form), "busy")])

    def _show_problem(self, name: str, message: str) -> None:
        self._problems[name].tell(message and f"{self._fields[name].label}: {message}")
        self._fields[name].set_class(bool(message), "wrong")
        for fold in self._fields[name].ancestors if message else ():
            if isinstance(fold, Collapsible):
                fold.collapsed = False

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool | None:
        # Closing would not call back a submission that is on its way, and a second one would run the job twice.
        return not (self.sending and action in ("submit", "dismiss"))

    def action_submit(self) -> None:
        if self.sending:
            return
        self.sending = True
        self._refusal.tell("")
        self.tell([("Submitting…", "busy")])
        form, background = self.form, context_of(self).background

        def attempt(client: Client) -> None:
            try:
                if problems := self.check(form):
                    background.deliver(self, self._found_wrong, problems)
                else:
                    background.deliver(self, self.succeeded, self.send(client, form))
            except FAILURES as error:
                background.deliver(self, self._refused, error)

        background.start(self, attempt)

    def _found_wrong(self, problems: Problems) -> None:
        self.sending = False
        for name in self._fields:
            self._show_problem(name, problems.get(name, ""))
        self._fields[next(iter(problems))].control.focus()
        self.on_descendant_focus()

    def _refused(self, error: Exception) -> None:
        self.refuse(str(error), *self.advise(error))

    def refuse(self, message: str, *advice: Line) -> None:
        self.sending = False
        self._refusal.tell(" ".join(message.split("\n")), *advice)
        self.call_after_refresh(self._refusal.scroll_visible, animate=False)
        self.on_descendant_focus()
