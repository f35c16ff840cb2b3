"""The lines around every view: the header, the view tabs, warnings and the footer."""

import time
from collections.abc import Sequence

from textual.content import Content
from textual.widgets import Static

from workbench.protocol.views import Status
from workbench.tui import cells
from workbench.tui.background import WAIT_S
from workbench.tui.cells import Line, clickable, to_content
from workbench.tui.context import context_of
from workbench.tui.hosts import gauges
from workbench.tui.hosts.census import Use
from workbench.tui.settings.hints import key_of

SILENCE_S = WAIT_S + 5
"""A controller that is well answers sooner than this, even with no changes."""
_SHORT_TITLES = {"Attention": "Attn"}


class Bar(Static):
    """One line that is repainted only when its text changes."""

    ALLOW_SELECT = False

    def __init__(self, *, id: str | None = None) -> None:
        super().__init__(id=id, markup=False)
        self.auto_links = False
        self._showing = Content()

    def show(self, content: Content) -> None:
        if not content.is_same(self._showing):
            self._showing = content
            self.update(content, layout=False)


class Header(Bar):
    def __init__(self, *, demo: bool, read_only: bool = False) -> None:
        super().__init__()
        self._demo = demo
        self._read_only = read_only
        self._status: Status | None = None
        self._heard_at = time.monotonic()
        self.lost = False

    @property
    def silent(self) -> bool:
        return self._status is not None and time.monotonic() - self._heard_at > SILENCE_S

    def hear(self, status: Status) -> None:
        self._status, self._heard_at, self.lost = status, time.monotonic(), False

    def on_resize(self) -> None:
        self.redraw()

    def redraw(self) -> None:
        name = to_content([(self._status.cluster if self._status else "workbench", "accent")])
        parts = [name.truncate(20, ellipsis=True).stylize("bold")]
        parts += [Content.styled(f" {label} ", "bold $tone-background on $tone-warning") for label in self._labels()]
        parts.append(to_content(self._freshness()))
        for meter_width, gap in ((10, "   "), (5, "  "), (3, "  "), (0, "  ")):
            figures = _figures(self._status, meter_width) if self._status else {}
            line = Content(gap).join([*parts, *map(to_content, figures.values())])
            if line.cell_length <= self.size.width:
                break
        for least in ("mem", "cpu", "running", "hosts", "gpu", "waiting"):
            if line.cell_length > self.size.width and least in figures:
                del figures[least]
                line = Content(gap).join([*parts, *map(to_content, figures.values())])
        self.show(line)

    def _labels(self) -> list[str]:
        labels = ["DEMO"] * self._demo + ["READ-ONLY"] * self._read_only
        if self._status and (simulated := self._status.simulated):
            labels.append("SIMULATED" if simulated == self._status.hosts else f"{simulated:,} SIMULATED")
        return labels

    def _freshness(self) -> Line:
        if self._status is None:
            return [("✗ no controller", "bad")] if self.lost else [("◐ connecting", "warning")]
        age = cells.span(time.monotonic() - self._heard_at)
        return [(f"✗ stale {age}", "bad")] if self.lost or self.silent else [("● live ", "good"), (age, "muted")]


def _figures(status: Status, meter_width: int) -> dict[str, Line]:
    def reserved(label: str, total: float, free: float) -> Line:
        meter = [*cells.meter(total - free, total, meter_width), (" ", "text")] if meter_width else []
        return [(label, "muted"), *meter, (f"{cells.percent(total - free, total):>3}", "text")]

    all_up = status.hosts_up == status.hosts
    held, is_wide = status.total.gpus - status.free.gpus, meter_width > 3
    gpus = [*reserved("gpu ", status.total.gpus, status.free.gpus)[:-1], *gauges.figures(Use(held, status.total.gpus))]
    return {
        "hosts": [("hosts ", "muted"), (f"{status.hosts_up}/{status.hosts}", "text" if all_up else "warning")],
        **({"gpu": gpus} if status.total.gpus else {}),
        "cpu": reserved("cpu ", status.total.cpus, status.free.cpus),
        "mem": reserved("mem ", status.total.mem_mb, status.free.mem_mb),
        "running": [("running " if is_wide else "run ", "muted"), (f"{status.tasks_running:,}", "busy")],
        "waiting": [
            ("waiting " if is_wide else "wait ", "muted"),
            (f"{status.tasks_waiting:,}", "warning" if status.tasks_waiting else "text"),
        ],
    }


class ViewTabs(Bar):
    def __init__(self) -> None:
        super().__init__()
        self._forms = [Content()]
        """From the most spacious to the tightest."""

    def choose(self, keys_and_titles: Sequence[tuple[str, str]], current: int, badge: Line) -> None:
        """The badge follows the last tab."""

        def form(edge: str, between: str, inside: str, is_short: bool = False) -> Content:
            tabs = []
            for index, (key, title) in enumerate(keys_and_titles):
                title = _SHORT_TITLES.get(title, title) if is_short else title
                if index == current:
                    tab = Content.styled(f"{edge}{key} {title}{edge}", "bold $tone-background on $tone-accent")
                else:
                    tab = to_content([(f"{edge}{key}{inside}", "accent"), (f"{title}{edge}", "muted")])
                tabs.append(clickable(tab, f"app.show_view({index})"))
            return Content(between).join([*tabs, *([to_content(badge).stylize("bold")] if badge else [])])

        self._forms = [form(" ", " ", " "), form(" ", "", " "), form("", " ", " ")]
        self._forms += [form("", " ", " ", is_short=True), form("", " ", "", is_short=True)]
        self.on_resize()

    def on_resize(self) -> None:
        self.show(next((form for form in self._forms if form.cell_length <= self.size.width), self._forms[-1]))


class Warnings(Bar):
    """The controller's warnings, for as long as they hold."""

    def __init__(self) -> None:
        super().__init__()
        self.messages: Sequence[str] = ()
        self.display = False

    def hear(self, messages: Sequence[str]) -> None:
        self.messages, self.display = messages, bool(messages)
        self.on_resize()

    def on_resize(self) -> None:
        if self.messages:
            first = to_content([(f"▲ {' '.join(self.messages[0].split())}", "background")])
            more = f"+{len(self.messages) - 1} more; " if len(self.messages) > 1 else ""
            key = key_of(self.app, "app.warnings")
            hint = f"  ({more}{key} shows all)" if more or first.cell_length > self.size.width else ""
            shown = first.truncate(max(1, self.size.width - len(hint)), ellipsis=True)
            self.show(shown + to_content([(hint, "background")]))


class Footer(Bar):
    """The keys that apply now, as many as fit. The palette, which reaches the rest, and help always stay."""

    def on_mount(self) -> None:
        self.screen.bindings_updated_signal.subscribe(self, lambda _: self.redraw())

    def on_resize(self) -> None:
        self.redraw()

    def redraw(self) -> None:
        hints: dict[str, Content] = {}
        for _, binding, enabled, _ in self.screen.active_bindings.values():
            if (
                binding.show
                and binding.id
                and enabled
                and binding.id not in hints
                and context_of(self).permits(binding)
            ):
                key, press = self.app.get_key_display(binding), f"app.simulate_key({binding.key!r})"
                hints[binding.id] = cells.key_hint(key, binding.description, press)
        # Keys that work everywhere come last, and are the first to go.
        general = ("timeline.", "table.", "view.zoom", "app.")
        staying = [hints.pop(name) for name in ("app.palette", "app.help") if name in hints]
        shown = [hints[name] for name in sorted(hints, key=lambda name: name.startswith(general))]
        while shown and sum(hint.cell_length + 2 for hint in shown + staying) - 2 > self.size.width:
            shown.pop()
        self.show(cells.in_a_row(*shown, *staying))
