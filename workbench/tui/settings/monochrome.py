"""NO_COLOR: the terminal's own colours, with reverse video wherever a coloured ground meant something."""

from collections.abc import Callable

from rich.segment import Segment
from rich.style import Style
from textual.color import Color
from textual.filter import LineFilter
from textual.theme import Theme

from workbench.tui.settings.themes import OWNER_TONES

_HIGHLIGHTS = (*OWNER_TONES, "selection", "accent", "busy", "warning", "bad", "text")


class WithoutColour(LineFilter):
    def __init__(self, theme: Callable[[], Theme]) -> None:
        super().__init__()
        self._theme = theme

    def apply(self, segments: list[Segment], background: Color) -> list[Segment]:
        colours = self._theme().variables
        tones = {colours.get(f"tone-{tone}", "").lower(): tone for tone in _HIGHLIGHTS}

        def bleach(style: Style) -> Style:
            tone = tones.get(style.bgcolor.get_truecolor().hex) if style.bgcolor else None
            # A text cursor lies on `text`, often inside a field that is reversed itself.
            emphasis = Style(reverse=True, underline=tone == "text" or None) if tone else Style()
            return style + Style(color="default", bgcolor="default") + emphasis

        return [Segment(text, style and bleach(style), control) for text, style, control in segments]
