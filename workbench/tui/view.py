"""What all views share: panes above a details pane, zooming, drilling and row actions."""

from collections.abc import Hashable, Sequence
from typing import Any, ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Vertical
from textual.widget import Widget

from workbench.protocol.views import Changes
from workbench.tui.actions import Action
from workbench.tui.context import context_of
from workbench.tui.details.pane import Details
from workbench.tui.feed import Subscription
from workbench.tui.widgets.pane import Pane


class View(Vertical):
    """One of the numbered screens. Only the visible one is fed, ticked and painted."""

    TITLE: ClassVar[str]
    KEY: ClassVar[str]

    KEYS_OF_PARTS: ClassVar[Sequence[BindingType]] = ()
    """The bindings of its own widgets, for the list of keys."""

    @property
    def unsaved(self) -> str | None:
        """Text that the user typed here and that is kept nowhere else."""
        return None

    def subscription(self) -> Subscription:
        raise NotImplementedError

    def receive(self, changes: Changes) -> None:
        raise NotImplementedError

    def set_active(self, active: bool) -> None:
        """Take the focus and start any work of its own, or stop that work."""
        self.display = active

    def reveal(self, row_id: Hashable) -> None:
        """Select a row of the top level, whatever hides it."""

    def tick(self) -> None:
        """Called every second, for text that depends on the time."""


class TableView(View):
    ACTIONS: ClassVar[Sequence[Action[Any]]] = ()
    """A subclass also puts their bindings in its `BINDINGS`."""

    ROOMY: ClassVar[tuple[int, int]] = (100, 30)
    """In a smaller terminal the details open full-screen, and not below the table."""

    BINDINGS = [
        Binding("enter", "open", "details", tooltip="open the row's details", id="view.open"),
        Binding("escape", "back", "back", tooltip="unzoom, unmark, clear the filter or go up", id="view.back"),
        Binding("z", "zoom", "zoom", tooltip="fill the screen, or undo that", id="view.zoom"),
        Binding("right_square_bracket", "turn(1)", "next tab", show=False, id="details.next"),
        Binding("left_square_bracket", "turn(-1)", "previous tab", show=False, id="details.previous"),
    ]

    def __init__(self, panes: Sequence[Pane[Any]], details: Details) -> None:
        super().__init__()
        self.panes = panes
        self.pane = panes[0]
        """The pane whose selection the details and the actions are about."""
        self.details = details
        self._zoomed: Widget | None = None

    def compose(self) -> ComposeResult:
        yield from self.panes
        yield self.details

    @property
    def subject(self) -> Any:
        """What the details describe."""
        return self.pane.table.selected

    @property
    def targets(self) -> Sequence[Any]:
        """What the actions apply to."""
        return self.pane.table.targets

    def visible_panes(self) -> Sequence[Pane[Any]]:
        return self.panes

    def can_go_up(self) -> bool:
        return False

    def go_up(self) -> None:
        """Leave what the view drilled into."""

    def set_active(self, active: bool) -> None:
        super().set_active(active)
        self.zoom_to(None)

    def tick(self) -> None:
        for pane in self.panes:
            if pane.display:
                pane.table.tick()
        self.details.show(self.subject)

    def reveal(self, row_id: Hashable) -> None:
        self.go_up()
        self.pane.clear_filter()
        self.pane.table.select(row_id)

    def zoom_to(self, part: Widget | None) -> None:
        self._zoomed = part
        self._lay_out()
        if self.display:
            self.screen.set_focus(self.details.tab if part is self.details else self.pane.table)
            self._follow_selection()

    def _lay_out(self) -> None:
        roomy = self.app.size.width >= self.ROOMY[0] and self.app.size.height >= self.ROOMY[1]
        shown = [self._zoomed] if self._zoomed else [*self.visible_panes(), *([self.details] if roomy else [])]
        for part in (*self.panes, self.details):
            part.display = part in shown
            part.set_class(part is self._zoomed, "zoomed")
        self.details.set_active(self.display and self.details.display)

    def _follow_selection(self) -> None:
        row, name = self.pane.table.selected, self.pane.table.listing.name
        self.details.set_subject(name(row) if name and row is not None and self._zoomed is self.details else "")
        self.details.show(self.subject)
        self.refresh_bindings()

    def on_resize(self) -> None:
        self._lay_out()

    def on_table_changed(self) -> None:
        self._follow_selection()

    def on_table_opened(self) -> None:
        self.action_open()

    def on_descendant_focus(self) -> None:
        focused = self.screen.focused
        self.pane = next((pane for pane in self.panes if pane.table is focused), self.pane)
        self._follow_selection()

    @property
    def _in_details(self) -> bool:
        return self.screen.focused is self.details.tab

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool | None:
        table = self.pane.table
        if action == "act":
            return any(map(self._row_action(parameters[0]).applies, self.targets))
        if action == "open":
            return table.selected is not None and not self._in_details
        if action == "details":
            return table.selected is not None
        if action == "back":
            undoable = self._zoomed or self._in_details or table.mark_count or table.rows.query or self.can_go_up()
            return bool(undoable)
        return True

    def _row_action(self, action_id: object) -> Action[Any]:
        return next(action for action in self.ACTIONS if action.id == action_id)

    def action_act(self, action_id: str) -> None:
        action = self._row_action(action_id)
        rows = list(filter(action.applies, self.targets))
        if rows and self.check_owns(rows):
            action.start(context_of(self), rows, self.pane.table.clear_marks)

    def check_owns(self, rows: Sequence[Any]) -> bool:
        return context_of(self).check_owns(rows)

    def unmark_if(self, done: object) -> None:
        """For the result of a dialog that acts on the marked rows."""
        if done:
            self.pane.table.clear_marks()

    def action_open(self) -> None:
        self.pane.table.keep_selection()
        self.zoom_to(self.details)

    def action_details(self, title: str) -> None:
        """Turn to a tab. If it is already in sight, or there is no room below the table, fill the screen with it."""
        fill = not self.details.display or self.details.tab.title == title
        self.details.action_choose(title)
        if fill:
            self.zoom_to(self.details)

    def action_turn(self, step: int) -> None:
        self.details.turn(step)

    def action_zoom(self) -> None:
        self.zoom_to(None if self._zoomed else self.details if self._in_details else self.pane)

    def action_back(self) -> None:
        if self._zoomed or self._in_details:
            self.zoom_to(None)
        elif not self.pane.back_out():
            self.go_up()
