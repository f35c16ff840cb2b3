"""A dialog with nothing to lose, which a click beside it closes."""

from typing import TypeVar

from textual import events
from textual.screen import ModalScreen

T = TypeVar("T")


class Popup(ModalScreen[T]):
    def on_click(self, event: events.Click) -> None:
        if event.widget is self and self.is_active:
            self.dismiss()
