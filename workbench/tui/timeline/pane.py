"""The timeline in its frame, above its legend."""

from textual.app import ComposeResult
from textual.content import Content
from textual.widgets import Static

from workbench.tui.cells import span, to_content
from workbench.tui.timeline.chart import LANES, Lane, Timeline
from workbench.tui.timeline.drawing import legend
from workbench.tui.widgets.pane import Pane


class Legend(Static):
    def on_resize(self) -> None:
        self.update(Content("\n").join(map(to_content, legend(self.size.width))))


class TimelinePane(Pane[Lane]):
    def __init__(self) -> None:
        self.timeline = Timeline()
        super().__init__(LANES, table=self.timeline)
        self._caption = ""

    def compose(self) -> ComposeResult:
        yield from super().compose()
        yield Legend()

    def on_table_changed(self) -> None:
        scale = self.timeline.scale
        cursor = scale.describe(scale.instant(scale.column(self.timeline.instant)))
        step = f"1 column = {span(scale.step_s)}"
        if cursor + step != self._caption:
            self._caption = cursor + step
            self.border_subtitle = to_content(
                [("cursor ", "muted"), (cursor, "text"), (" ── ", "border"), (step, "muted")]
            )
