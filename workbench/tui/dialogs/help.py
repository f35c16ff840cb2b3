"""List the keys, straight from their bindings."""

from collections.abc import Sequence

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal, Vertical, VerticalScroll
from textual.content import Content
from textual.screen import ModalScreen
from textual.widgets import Static

from workbench.tui.cells import to_content

Section = tuple[str, Sequence[BindingType]]


class Help(ModalScreen[None]):
    BINDINGS = [Binding("escape,question_mark,q", "dismiss", "close", id="help.close")]

    def __init__(self, *columns: Sequence[Section]) -> None:
        super().__init__()
        self._columns = columns

    def compose(self) -> ComposeResult:
        with VerticalScroll(classes="dialog") as dialog:
            dialog.border_title = to_content([("Keys", "accent")])
            dialog.border_subtitle = to_content([("esc", "accent"), (" close", "muted")])
            with Horizontal():
                for sections in self._columns:
                    with Vertical():
                        for title, bindings in sections:
                            yield Static(title, classes="heading", markup=False)
                            for binding in bindings:
                                assert isinstance(binding, Binding)
                                with Horizontal():
                                    yield Static(self._keys(binding), classes="keys")
                                    yield Static(to_content(binding.tooltip or binding.description), classes="meaning")

    def _keys(self, binding: Binding) -> Content:
        keys = [self.app.get_key_display(binding.with_key(key)) for key in binding.key.split(",")]
        return to_content([(" ".join(keys), "accent")])
