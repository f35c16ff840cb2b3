"""Ask before doing harm. The answer is No unless the user says otherwise."""

from collections.abc import Sequence
from dataclasses import dataclass

from textual.app import ComposeResult
from textual.binding import Binding
from textual.containers import Horizontal, Vertical
from textual.screen import ModalScreen
from textual.widgets import Button, Static

from workbench.tui.cells import Cell, in_a_row, key_hint, muted, to_content
from workbench.tui.settings.hints import key_of

MAX_NAMED = 8


@dataclass(frozen=True)
class Question:
    title: str
    subjects: Sequence[Cell]
    consequence: str
    yes: str


class Confirm(ModalScreen[bool]):
    AUTO_FOCUS = "#no"
    BINDINGS = [
        Binding("y", "dismiss(True)", "yes", id="confirm.yes"),
        Binding("n,escape", "dismiss(False)", "no", id="confirm.no"),
        Binding("left,right", "app.focus_next", "other button", id="confirm.other"),
    ]

    def __init__(self, question: Question) -> None:
        super().__init__()
        self._question = question

    def compose(self) -> ComposeResult:
        question = self._question
        with Vertical(classes="dialog") as dialog:
            dialog.border_title = to_content([(question.title, "warning")])
            yes, no = key_of(self.app, "confirm.yes"), key_of(self.app, "confirm.no")
            dialog.border_subtitle = in_a_row(key_hint(yes, "yes"), key_hint(no, "no"))
            for subject in question.subjects[:MAX_NAMED]:
                yield Static(to_content(subject), classes="subject")
            if len(question.subjects) > MAX_NAMED:
                yield Static(to_content(muted(f"and {len(question.subjects) - MAX_NAMED:,} more")))
            yield Static(to_content(question.consequence), classes="consequence")
            with Horizontal(classes="buttons"):
                yield Button("No", id="no", compact=True)
                yield Button(question.yes, id="yes", compact=True)

    def on_button_pressed(self, event: Button.Pressed) -> None:
        self.dismiss(event.button.id == "yes")
