"""A table whose rows come from a call that is repeated while the view is in sight."""

from typing import ClassVar, Generic, TypeVar

from workbench.client.client import Client
from workbench.protocol.views import Changes
from workbench.tui.details.pane import Details
from workbench.tui.feed import Subscription
from workbench.tui.polling import Poll
from workbench.tui.view import TableView
from workbench.tui.widgets.pane import Pane
from workbench.tui.widgets.rows import Listing

R = TypeVar("R")


class PolledView(TableView, Generic[R]):
    EVERY_S: ClassVar[float] = 5

    def __init__(self, listing: Listing[R], details: Details) -> None:
        super().__init__([Pane(listing)], details)
        self.poll = Poll(self, self.EVERY_S, self.fetch, self.show_rows, self.pane.set_remark)

    def fetch(self, client: Client) -> list[R]:
        """Runs off the UI loop."""
        raise NotImplementedError

    def show_rows(self, rows: list[R]) -> None:
        self.pane.set_remark("")
        self.pane.table.update(rows, complete=True)

    def subscription(self) -> Subscription:
        return Subscription(())

    def receive(self, changes: Changes) -> None:
        if changes.complete:
            self.poll.now()
        elif changes.events:
            self.poll.soon()

    def tick(self) -> None:
        super().tick()
        self.poll.tick()
