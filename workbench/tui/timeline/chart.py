"""The timeline widget: a table whose rows are the hosts' lanes. Only the lines in sight are ever worked out."""

import time
from collections import defaultdict
from collections.abc import Iterable
from functools import cache
from itertools import groupby
from typing import NamedTuple

from rich.segment import Segment
from textual import events
from textual.binding import Binding
from textual.color import Color
from textual.strip import Strip

from workbench.protocol.views import Changes, Host, Lease
from workbench.tui import cells
from workbench.tui.cells import is_live
from workbench.tui.context import context_of
from workbench.tui.hosts import names
from workbench.tui.hosts.gauges import LEVELS
from workbench.tui.settings.hints import with_keys
from workbench.tui.settings.themes import OWNER_TONES
from workbench.tui.timeline import drawing
from workbench.tui.timeline.bars import Bar, by_host, horizon_s, share_lines
from workbench.tui.timeline.drawing import Dot
from workbench.tui.timeline.layout import HostLayout
from workbench.tui.timeline.scale import DAY, STEPS_S, Scale, step_to_show
from workbench.tui.widgets.rows import Listing, natural
from workbench.tui.widgets.table import GUTTER, Table, text_style

REACH_S = 3650 * DAY
"""How far from now the cursor may go."""


class Lane(NamedTuple):
    host: Host
    number: int
    of: int


LANES = Listing[Lane](
    title="Leases",
    columns=[],
    identify=lambda lane: (lane.host.name, lane.number),
    words=lambda lane: (lane.host.name, lane.host.state, *lane.host.partitions, *lane.host.attributes.values()),
    order=lambda lane: (natural(lane.host.name), lane.number),
    empty=cells.NO_HOSTS,
)


@cache
def _shade(colour: str, paper: str) -> str:
    return Color.parse(colour).blend(Color.parse(paper), 0.12).hex6


class Timeline(Table[Lane]):
    HEADING_LINES = 2
    BINDINGS = [
        Binding("plus,equals_sign", "scale(-1)", "closer", tooltip="zoom in on the time", id="timeline.in"),
        Binding("minus", "scale(1)", "wider", tooltip="zoom out", id="timeline.out"),
        Binding("full_stop", "now", "now", tooltip="return to now, and follow it", id="timeline.now"),
        Binding("f", "fit", "fit", show=False, tooltip="zoom to fit the leases", id="timeline.fit"),
        Binding("left,h", "step(-1)", "earlier", show=False, id="timeline.earlier"),
        Binding("right,l", "step(1)", "later", show=False, id="timeline.later"),
        Binding("H,shift+left", "pan(-1)", "half a screen earlier", show=False, id="timeline.pan_earlier"),
        Binding("L,shift+right", "pan(1)", "half a screen later", show=False, id="timeline.pan_later"),
        Binding("o", "other", "other", tooltip="the next lease under the cursor", id="timeline.other"),
    ]

    def __init__(self) -> None:
        super().__init__(LANES)
        self.hosts: dict[str, Host] = {}
        self.marked_hosts: set[str] = set()
        self.scale = Scale.placing(time.time(), 0, 300, 1)
        self._leases: dict[int, Lease] = {}
        self._on_host: defaultdict[str, dict[int, Lease]] = defaultdict(dict)
        self._layouts: dict[str, HostLayout] = {}
        self._lines_of: dict[str, int] = {}
        self._now = time.time()
        self._pinned: float | None = None
        """The cursor's instant. None while it follows now."""
        self._fitting = True
        self._preferred: int | None = None
        self._label_width = 0
        self._short_names = False
        self._users: set[str] = set()

    # What is where

    @property
    def instant(self) -> float:
        return self._now if self._pinned is None else self._pinned

    @property
    def leases_here(self) -> list[Lease]:
        """Those under the cursor, topmost first."""
        column = self.scale.column(self.instant)
        if self.selected is None or not 0 <= column < self.scale.width:
            return []
        layers = self._columns_of(self.selected)[column]
        return list({bar.lease.id: self._leases[bar.lease.id] for bar, _ in layers}.values())

    @property
    def lease(self) -> Lease | None:
        here = self.leases_here
        return next((lease for lease in here if lease.id == self._preferred), here[0] if here else None)

    def leases_on(self, host: str) -> Iterable[Lease]:
        return self._on_host[host].values()

    def _layout(self, host: str) -> HostLayout:
        if host not in self._layouts:
            self._layouts[host] = HostLayout(self.hosts[host], self.leases_on(host), self.scale)
        return self._layouts[host]

    def _bars_of(self, lane: Lane) -> list[Bar]:
        return self._layout(lane.host.name).bars(lane.number, lane.of)

    def _columns_of(self, lane: Lane) -> drawing.Columns:
        return self._layout(lane.host.name).columns(lane.number, lane.of)

    def tally(self) -> str:
        shown = len({self.rows.by_id[row].host.name for row in self.rows.shown}) if self.rows.query else None
        return ("" if shown is None else f"{shown:,} of ") + cells.count(len(self.hosts), "host")

    @property
    def mark_count(self) -> int:
        return len(self.marked_hosts)

    # Changes

    def receive(self, changes: Changes) -> None:
        if changes.complete:
            self.hosts, self._leases, self._on_host, self._layouts = {}, {}, defaultdict(dict), {}
            self._lines_of = {}
        elif not changes.hosts and not changes.leases:
            return
        hosts = [host for host in changes.hosts if host.transport != "slurm"]  # Slurm keeps its own calendar.
        for host in hosts:
            self.hosts[host.name] = host
            self._layouts.pop(host.name, None)
        self.marked_hosts &= self.hosts.keys()
        self._users.update(lease.user for lease in changes.leases)
        for lease in changes.leases:
            for name in by_host(self._leases.get(lease.id, lease)):
                self._on_host[name].pop(lease.id, None)
                self._layouts.pop(name, None)
            self._leases[lease.id] = lease
            for name, part in by_host(lease).items():
                self._on_host[name][lease.id] = part
                self._layouts.pop(name, None)
        self._arrange(hosts)

    def point_at(self, lease: Lease) -> None:
        """Move the cursor to the lease's start."""
        if lease.start and lease.hosts:
            self._pinned = lease.start.timestamp() if lease.start.timestamp() > time.time() else None
            self._preferred = lease.id
            self._arrange()
            lanes = [lane for lane in self.rows.by_id.values() if lane.host.name in lease.hosts]
            if lane := next((it for it in lanes if any(bar.lease.id == lease.id for bar in self._bars_of(it))), None):
                self.select(LANES.identify(lane))

    def tick(self) -> None:
        """Nothing is redrawn until now moves on to the next column."""
        if self.scale.column(time.time()) != self.scale.column(self._now):
            self._arrange()

    def filter(self, query: str) -> None:
        super().filter(query)
        self._arrange()

    def on_resize(self) -> None:
        if self.size != self._fitted_to:
            self._arrange()

    def _arrange(self, changed_hosts: Iterable[Host] = (), scale: Scale | None = None) -> None:
        self._now = time.time()
        self._short_names = names.drops_domains(self.hosts, self.size.width)
        longest = max((len(names.shown(name, self._short_names)) for name in self.hosts), default=0)
        self._label_width = GUTTER + min(max(16, self.size.width // 4), max(10, longest)) + 3
        scale = self._keep_cursor_in_sight(scale or self.scale)
        if scale != self.scale:
            self.scale, self._layouts = scale, {}
        lines_of, before = self._share_lines(), self.selected
        complete = lines_of != self._lines_of or not lines_of
        self._lines_of = lines_of
        if before and (lines := lines_of.get(before.host.name)):
            self._selected_id = before.host.name, min(before.number, lines - 1)
        hosts = self.hosts.values() if complete else changed_hosts
        lanes = [Lane(host, at, lines_of[host.name]) for host in hosts for at in range(lines_of[host.name])]
        if self.hosts or self._loaded:
            self.update(lanes, complete=complete)

    def _share_lines(self) -> dict[str, int]:
        shown = set(self.hosts)
        if self.rows.query:
            shown &= {self.rows.by_id[row].host.name for row in self.rows.shown}
        lines_of = dict.fromkeys(self.hosts, 1)
        if len(shown) < self._page:
            ordered = sorted(shown, key=natural)
            wanted = [len(self._layout(name).lanes) for name in ordered]
            lines_of.update(zip(ordered, share_lines(wanted, self._page), strict=True))
        return lines_of

    def _keep_cursor_in_sight(self, scale: Scale) -> Scale:
        width = max(10, self.scrollable_content_region.width - self._label_width)
        past = width // 5
        step_s = self._fitting_step(width - past) if self._fitting else scale.step_s
        if (step_s, width) != (scale.step_s, scale.width):
            scale = Scale.placing(self._now if self._fitting else self.instant, past, step_s, width)
        column = scale.column(self.instant)
        if self._pinned is None:
            return scale if past <= column < past + 5 else Scale.placing(self._now, past, step_s, width)
        return scale if 0 <= column < width else Scale.placing(self._pinned, width // 2, step_s, width)

    def _fitting_step(self, columns: int) -> int:
        """The zoom stays as it is while it is near enough, so that the picture does not keep jumping."""
        step_s = step_to_show(horizon_s(self._leases.values(), self._now), columns - 1)
        return self.scale.step_s if step_s <= self.scale.step_s <= 2 * step_s else step_s

    # Keys and mouse

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool | None:
        return len(self.leases_here) > 1 if action == "other" else action not in ("sort", "reverse")

    def _go(self, column: int, shift: int = 0) -> None:
        """Put the cursor in a column of the picture as it is, and move the picture by `shift` columns."""
        scale = self.scale
        if abs(scale.instant(column) - self._now) < REACH_S:
            self._pinned, self._fitting = scale.instant(column), False
            self._arrange(scale=Scale(scale.step_s, scale.instant(shift), scale.width))

    def action_step(self, step: int) -> None:
        column = self.scale.column(self.instant) + step
        self._go(column, 0 if 0 <= column < self.scale.width else step)

    def action_pan(self, direction: int, parts: int = 2) -> None:
        shift = direction * (self.scale.width // parts)
        self._go(self.scale.column(self.instant) + shift, shift)

    def action_scale(self, step: int) -> None:
        step_s = STEPS_S[max(0, min(STEPS_S.index(self.scale.step_s) + step, len(STEPS_S) - 1))]
        self._fitting = False
        self._arrange(scale=Scale.placing(self.instant, self.scale.column(self.instant), step_s, self.scale.width))

    def action_now(self) -> None:
        self._pinned = None
        self._arrange()

    def action_fit(self) -> None:
        self._pinned, self._fitting = None, True
        self._arrange(scale=Scale(STEPS_S[0], self.scale.start, 0))

    def action_other(self) -> None:
        here = self.leases_here
        if lease := self.lease:
            self._preferred = here[(here.index(lease) + 1) % len(here)].id
            self._rearranged()

    def action_mark(self) -> None:
        if lane := self.selected:
            self.marked_hosts ^= {lane.host.name}
            self.action_move(lane.of - lane.number)

    def action_mark_all(self) -> None:
        shown, marked = {self.rows.by_id[lane].host.name for lane in self.rows.shown}, self.marked_hosts
        self.marked_hosts = marked - shown if shown <= marked else marked | shown
        self._rearranged()

    def clear_marks(self) -> None:
        self.marked_hosts.clear()
        self._rearranged()

    def on_click(self, event: events.Click) -> None:
        """The table's own handler then takes the row."""
        offset = event.get_content_offset(self)
        if offset and 0 <= offset.x - self._label_width < self.scale.width:
            self._go(offset.x - self._label_width)

    def on_mouse_scroll_down(self, event: events.MouseScrollDown) -> None:
        self._wheel(event, 1)

    def on_mouse_scroll_up(self, event: events.MouseScrollUp) -> None:
        self._wheel(event, -1)

    def _wheel(self, event: events.MouseEvent, direction: int) -> None:
        if event.ctrl:
            self.action_scale(direction)
        elif event.shift or not self.max_scroll_y:
            self.action_pan(direction, parts=16)
        else:
            return
        event.prevent_default()
        event.stop()

    # Drawing

    def render_line(self, y: int) -> Strip:
        index, column = self.scroll_offset.y + y - self.HEADING_LINES, self.scale.column(self.instant)
        label = [Dot(" ", "text")] * self._label_width
        if not self.rows.shown:
            return super().render_line(y)
        if y < self.HEADING_LINES:
            if y == 0:
                drawing.write(label, GUTTER, time.strftime("%a %b %d", time.localtime(self.scale.start)), "text")
            return self._strip([*label, *drawing.axis(self.scale, self._now, column)[y]])
        if index >= len(self.rows.shown):
            dots = [Dot(" ", "text")] * self.scale.width
            drawing.write(dots, self.scale.column(self._now), "│", "border")
            if index == len(self.rows.shown) + 1 and not any(map(is_live, self._leases.values())):
                notice = with_keys(self.app, "Nothing runs or is booked. Press {leases.book} to book.")
                drawing.write(dots, self.scale.width // 5 + 7, notice, "muted")
            return self._strip([*label, *dots])
        lane, at_cursor = self.rows.by_id[self.rows.shown[index]], index == self._cursor
        self._write_label(label, lane, at_cursor)
        dots = self._lane_dots(lane, at_cursor)
        if at_cursor and 0 <= column < len(dots):
            column -= not dots[column].text
            text = "┃" if dots[column].text in LEVELS else dots[column].text
            dots[column] = Dot(text, "background", "warning")
        ground = ("selection" if self.has_focus else "surface") if at_cursor else "background"
        if self.app.no_color:  # In reverse video, free time would look taken and running work free.
            return self._strip([*(dot._replace(ground=ground) for dot in label), *dots])
        return self._strip([*label, *dots], ground, shaded=index % 2 == 1)

    def _write_label(self, label: list[Dot], lane: Lane, at_cursor: bool) -> None:
        host = lane.host
        drawing.write(label, 0, "▌" * at_cursor, "accent")
        if lane.number:
            drawing.write(label, GUTTER, "└" if lane.number == lane.of - 1 else "│", "border")
            return
        glyph, tone = ("", "text") if host.state == "up" else cells.state_look(host.state)
        drawing.write(label, 1, "◆" * (host.name in self.marked_hosts), "accent")
        name = names.shown(host.name, self._short_names)
        drawing.write(label, GUTTER, cells.shortened(name, len(label) - GUTTER - 3), tone)
        drawing.write(label, len(label) - 2, glyph, tone)

    def _lane_dots(self, lane: Lane, at_cursor: bool) -> list[Dot]:
        full = self._layout(lane.host.name).full
        chosen = self.lease if at_cursor else None
        status = context_of(self).status
        owners = bool(self._users - {status and status.user})  # A lone user need not read their name on each bar.
        columns = self._columns_of(lane)
        return drawing.lane(
            lane.host, columns, full, self.scale, self._now, chosen.id if chosen else None, owners=owners
        )

    def _strip(self, dots: list[Dot], ground: str = "background", *, shaded: bool = False) -> Strip:
        colours = self.app.current_theme.variables
        if shaded:  # Solid bars on neighbouring lines would otherwise merge into one block.
            paper = colours["tone-background"]
            colours = colours | {f"tone-{tone}": _shade(colours[f"tone-{tone}"], paper) for tone in OWNER_TONES}
        segments = [
            Segment("".join(dot.text for dot in run), text_style(colours[f"tone-{tone}"], colours[f"tone-{paper}"]))
            for (tone, paper), run in groupby(dots, lambda dot: (dot.tone, dot.ground or ground))
        ]
        blank = text_style(colours["tone-text"], colours[f"tone-{ground}"])
        return Strip(segments).adjust_cell_length(self.size.width, blank)
