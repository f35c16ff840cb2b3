"""Ask before draining hosts, and take a reason for it."""

from textual.binding import Binding
from textual.widgets import Input

from workbench.tui.dialogs.confirm import Confirm, Question
from workbench.tui.settings.hints import with_keys


class DrainDialog(Confirm):
    DEFAULT_CSS = "DrainDialog #reason { margin-top: 1; padding-left: 1; background: $tone-surface; }"
    BINDINGS = [Binding("r", "reason", "type a reason", id="drain.reason")]

    def __init__(self, question: Question) -> None:
        super().__init__(question)
        self._reason = Input(compact=True, id="reason")

    @property
    def reason(self) -> str | None:
        return self._reason.value.strip() or None

    def on_mount(self) -> None:
        self._reason.placeholder = with_keys(self.app, "{drain.reason} types a reason, which others will see")
        self.query_one(".dialog").mount(self._reason, after=".consequence")

    def action_reason(self) -> None:
        self.set_focus(self._reason)

    def on_input_submitted(self) -> None:
        """Enter ends the reason. It does not answer the question."""
        self.set_focus(self.query_one("#no"))
