"""A Lua editor in the theme's colours, which can mark one line as at fault."""

import re

import tree_sitter
import tree_sitter_lua
from rich.segment import Segment
from rich.style import Style
from rich.text import Text
from textual import events
from textual.color import Color
from textual.strip import Strip
from textual.widgets import TextArea
from textual.widgets.text_area import TextAreaTheme

from workbench.formats.text.sanitize import plain
from workbench.tui.context import TakesTyping
from workbench.tui.policy.lua import HIGHLIGHT_TONES, HIGHLIGHTS

INDENT = 2
_OPENS_BLOCK = re.compile(r"(\b(then|do|else|repeat)|\bfunction\b[\w\s.:]*\([^()]*\)|[{(])\s*$")


class LuaEditor(TextArea, TakesTyping):
    def __init__(self) -> None:
        super().__init__(soft_wrap=False, show_line_numbers=True, tab_behavior="indent", compact=True, read_only=True)
        self.register_language("lua", tree_sitter.Language(tree_sitter_lua.language()), HIGHLIGHTS)
        self.language = "lua"
        self.indent_width = INDENT
        self.cursor_blink = False
        self._faulty_row: int | None = None

    def on_mount(self) -> None:
        self.watch(self.app, "theme", self._take_colours)

    def _tone(self, name: str) -> str:
        return self.app.current_theme.variables[f"tone-{name}"]

    def _take_colours(self) -> None:
        tone = self._tone
        syntax = {
            name: Style(color=tone(colour), bold=name == "definition", italic=name == "comment")
            for name, colour in HIGHLIGHT_TONES.items()
        }
        theme = TextAreaTheme(
            self.app.theme,
            base_style=Style(color=tone("text"), bgcolor=tone("background")),
            gutter_style=Style(color=tone("muted"), bgcolor=tone("background")),
            cursor_style=Style(color=tone("background"), bgcolor=tone("text")),
            cursor_line_style=Style(bgcolor=tone("surface")),
            cursor_line_gutter_style=Style(color=tone("text"), bgcolor=tone("surface")),
            bracket_matching_style=Style(bgcolor=tone("selection"), bold=True),
            selection_style=Style(bgcolor=tone("selection")),
            syntax_styles=syntax,
        )
        self.register_theme(theme)
        self.theme = theme.name

    def swap_text(self, text: str) -> None:
        """Replace all of it as one edit, which Ctrl+Z undoes."""
        place = self.cursor_location
        self.history.checkpoint()
        self.replace(text.removeprefix("\ufeff"), (0, 0), self.document.end)
        self.history.checkpoint()
        self.move_cursor(self.clamp_visitable(place))

    def mark_line(self, line: int | None) -> None:
        # Lua puts an unexpected end of the file on the line after the last.
        self._faulty_row = None if line is None else max(0, min(line, self.document.line_count) - 1)
        self.refresh()

    def go_to_mark(self) -> None:
        if self._faulty_row is not None:
            text = self.document.get_line(self._faulty_row)
            self.move_cursor((self._faulty_row, len(text) - len(text.lstrip())), center=True)

    def take_typing(self, event: events.Key | events.Paste) -> bool:
        if self.read_only:
            return isinstance(event, events.Paste) or event.is_printable
        if isinstance(event, events.Paste):
            text = event.text
        elif event.key == "ctrl+c" and self.selected_text:
            self.action_copy()
            return True
        elif event.key == "enter":
            text = "\n" + self._next_indent()
        elif event.key == "tab":
            text = " " * (INDENT - self.cursor_location[1] % INDENT)
        elif event.is_printable and event.character:
            text = event.character
        else:
            return False
        self.move_cursor(self.replace(text, *self.selection, maintain_selection_offset=False).end_location)
        return True

    def _next_indent(self) -> str:
        row, column = min(self.selection)
        before = self.document.get_line(row)[:column]
        indent = before[: len(before) - len(before.lstrip())]
        step = "\t" if "\t" in indent else " " * INDENT
        return indent + (step if _OPENS_BLOCK.search(before.partition("--")[0]) else "")

    def get_line(self, line_index: int) -> Text:
        # One character for one, unlike `plain`'s escapes, so that the cursor's column stays true.
        line = self.document.get_line(line_index)
        shown = "".join(each if each == "\t" or plain(each) == each else "�" for each in line)
        return Text(shown, end="", no_wrap=True)

    def render_line(self, y: int) -> Strip:
        strip = super().render_line(y)
        if self.scroll_offset.y + y != self._faulty_row:
            return strip
        gutter = self.gutter_width
        number = f"{self.scroll_offset.y + y + 1:>{gutter - 2}}✗ "
        tint = Style(bgcolor=Color.parse(self._tone("background")).blend(Color.parse(self._tone("bad")), 0.2).hex6)
        plain_grounds = {Style(bgcolor=self._tone(name)).bgcolor for name in ("background", "surface")}
        code = [
            Segment(text, style + tint if style and style.bgcolor in plain_grounds else style)
            for text, style, _ in strip.crop(gutter)
        ]
        return Strip([Segment(number, Style(color=self._tone("bad"), bold=True) + tint), *code])
