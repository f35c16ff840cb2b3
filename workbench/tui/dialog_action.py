"""Row actions that need more than a yes or no: they open a form, or a shell."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from workbench.client import Client
from workbench.tui.actions import R, RowAction
from workbench.tui.shell import Shell


def _left_to_the_dialog(client: Client, rows: Sequence[object]) -> str:
    raise NotImplementedError


@dataclass(frozen=True)
class DialogAction(RowAction[R]):
    perform: Callable[[Client, Sequence[R]], str] = field(default=_left_to_the_dialog, init=False)
    opens: Callable[[Shell, Sequence[R], Callable[[], None]], object] = field(kw_only=True)
    """Takes the rows that the action applies to, and what to call once it has acted on them."""

    def start(self, shell: Shell, rows: Sequence[R], done: Callable[[], None]) -> None:
        self.opens(shell, rows, done)
