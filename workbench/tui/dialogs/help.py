"""List the keys in force, straight from their bindings."""

from collections.abc import Sequence

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal, Vertical, VerticalScroll
from textual.content import Content
from textual.widgets import Static

from workbench.tui.cells import in_a_row, key_hint, muted, to_content
from workbench.tui.context import context_of
from workbench.tui.dialogs.popup import Popup
from workbench.tui.settings.hints import key_of

Section = tuple[str, Sequence[BindingType]]
KEYS_WIDTH = 8


class Help(Popup[None]):
    BINDINGS = [
        Binding("escape,question_mark,q", "dismiss", "close", id="help.close"),
        Binding("i", "switch", "ids", id="help.ids"),
    ]

    def __init__(self, *columns: Sequence[Section]) -> None:
        super().__init__()
        self._columns = columns
        self._showing_ids = False

    def compose(self) -> ComposeResult:
        with VerticalScroll(classes="dialog") as dialog:
            dialog.border_title = to_content([("Keys", "accent")])
            other = "meanings" if self._showing_ids else "ids for keys.yaml"
            dialog.border_subtitle = in_a_row(
                key_hint("↑↓", "scroll"),
                key_hint(key_of(self.app, "help.ids"), other, "screen.switch"),
                key_hint(key_of(self.app, "help.close"), "close", "screen.dismiss"),
            )
            with Horizontal():
                for sections in self._columns:
                    with Vertical():
                        for title, bindings in sections:
                            yield Static(title, classes="heading", markup=False)
                            yield Static(self._describe(bindings), classes="meanings")

    def _describe(self, bindings: Sequence[BindingType]) -> Content:
        context, lines = context_of(self), []
        room = max(10, (min(self.app.size.width, 120) - 6) // 2 - KEYS_WIDTH - 1)
        for binding in bindings:
            if isinstance(binding, Binding) and context.permits(binding):
                keys = to_content([(" ".join(context.keys_of(binding)) + " ", "accent")])
                keys = keys.pad_right(max(0, KEYS_WIDTH - keys.cell_length))
                meaning = muted(binding.id or "fixed") if self._showing_ids else binding.tooltip or binding.description
                for number, piece in enumerate(to_content(meaning).wrap(room)):
                    lines.append((Content(" " * KEYS_WIDTH) if number else keys) + piece)
        return Content("\n").join(lines)

    async def action_switch(self) -> None:
        self._showing_ids = not self._showing_ids
        await self.recompose()
        self.focus_next()
