"""Actions on the selected or marked rows. A view lists its actions; keys, footer, help and confirmation follow."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from textual.binding import Binding

from workbench.client.client import Client
from workbench.tui.context import AppContext
from workbench.tui.dialogs.confirm import Confirm, Question

R = TypeVar("R")


@dataclass(frozen=True)
class Action(Generic[R]):
    id: str
    key: str
    label: str
    help: str
    applies: Callable[[R], bool]

    @property
    def binding(self) -> Binding:
        return Binding(self.key, f"act({self.id!r})", self.label, tooltip=self.help, id=self.id)

    def start(self, context: AppContext, rows: Sequence[R], done: Callable[[], None]) -> None:
        """The rows are fixed now, whatever the table does meanwhile."""
        raise NotImplementedError


@dataclass(frozen=True)
class DialogAction(Action[R]):
    """It needs more than a yes or no: it opens a form, or a shell."""

    opens: Callable[[AppContext, Sequence[R], Callable[[], None]], object]
    """Takes the rows that the action applies to, and what to call once it has acted on them."""

    def start(self, context: AppContext, rows: Sequence[R], done: Callable[[], None]) -> None:
        self.opens(context, rows, done)


@dataclass(frozen=True)
class RowAction(Action[R]):
    perform: Callable[[Client, Sequence[R]], str]
    """Runs off the UI loop, and returns what to tell the user."""
    question: Callable[[Sequence[R]], Question] | None = None
    """For an action that must be confirmed."""

    def start(self, context: AppContext, rows: Sequence[R], done: Callable[[], None]) -> None:

        def succeeded(message: str) -> None:
            context.toast(message)
            done()

        def answered(confirmed: bool | None) -> None:
            if confirmed:
                context.background.call(context, lambda client: self.perform(client, rows), succeeded, context.complain)

        if self.question:
            context.push_screen(Confirm(self.question(rows)), answered)
        else:
            answered(True)
