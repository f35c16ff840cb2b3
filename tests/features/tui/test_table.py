import random
from collections import namedtuple
from dataclasses import replace

import pytest
from rich.cells import cell_len
from textual.app import App

from tests.features.tui.driver import asynchronous, driving
from workbench.bundled import bundled_folder
from workbench.tui import cells
from workbench.tui.settings.themes import read_theme
from workbench.tui.widgets.pane import Pane
from workbench.tui.widgets.rows import Column, Listing, Rows, fit_columns, share_width

Row = namedtuple("Row", "id name")


def listing(formatted=None):
    def name(row):
        if formatted is not None:
            formatted.add(row.id)
        return row.name

    return Listing(
        title="Things",
        columns=[
            Column("NAME", 12, name, lambda row: row.name),
            Column("ID", 6, lambda row: str(row.id), lambda row: row.id, is_id=True),
            Column("EXTRA", 30, lambda row: "extra", minor=1),
        ],
        identify=lambda row: row.id,
        words=lambda row: (row.name,),
        order=lambda row: row.id,
        empty="Nothing here.",
    )


class OnePane(App):
    CSS = "Pane { border: round white; }"

    def __init__(self, listing):
        super().__init__()
        self.register_theme(read_theme(bundled_folder("themes") / "dark.yaml"))
        self.theme = "dark"
        self.pane = Pane(listing)

    def compose(self):
        yield self.pane


@asynchronous
async def test_selection_stays_on_its_row_among_100000_and_only_visible_rows_are_formatted():
    formatted = set()
    async with driving(OnePane(listing(formatted)), (60, 12)) as tui:
        table = tui.app.pane.table
        table.update([Row(index, f"n{index % 1000:03}") for index in range(100_000)], complete=True)
        await tui.see("100,000")
        await tui.press("end", "up")
        await tui.see("▌ n998 +99998")

        await tui.press("s")
        await tui.see("NAME▲", "▌ n998 +99998")
        table.update([Row(-1, "first"), Row(99_998, "a998")], complete=False)
        await tui.see("▌ a998 +99998")
        await tui.press("slash")
        await tui.type("998")
        await tui.see("/998 ── 100 of 100,001", "▌ a998 +99998")
        await tui.press("escape")
        await tui.see("Things ── 100,001", "▌ a998 +99998")
        table.update([Row(123_456_789, "a999")], complete=False)
        await tui.see("a999 +123456789 ")
    assert len(formatted) < 200


@asynchronous
async def test_mouse_selects_and_sorts_and_hostile_text_stays_text():
    names = ["[/bold]", "train[gpu]", "\x1b[2Jwipe", "模型" * 9]
    async with driving(OnePane(listing()), (40, 12)) as tui:
        tui.app.pane.table.update([Row(*pair) for pair in enumerate(names)], complete=True)
        await tui.see(r"▌ \[/bold\]", r"\\x1b\[2Jwipe", "模型模型模 ?…")
        assert "EXTRA" not in tui.text
        assert {cell_len(line) for line in tui.lines} == {40}

        await tui.click("train[gpu]")
        await tui.see(r"▌ train\[gpu\]")
        await tui.click("NAME")
        await tui.see(r"NAME▲.*\n.*wipe")


def test_a_changed_row_enters_and_leaves_the_filter():
    rows = Rows(listing())
    rows.update([Row(1, "Running gpu"), Row(2, "waiting gpu")], complete=True)
    rows.set_query("GPU runn")
    assert rows.shown == [1]
    rows.update([Row(1, "failed gpu"), Row(2, "running gpu")], complete=False)
    assert rows.shown == [2]
    rows.update([Row(1, "running gpu")], complete=True)
    assert rows.shown == [1]


@pytest.mark.parametrize("descending", [False, True])
def test_rows_that_change_singly_or_during_a_search_land_where_a_full_sort_puts_them(descending):
    chance, kind = random.Random(1), listing()

    def some(ids):
        return [Row(index, chance.choice(["ab", "ac", "bc", "cc"])) for index in ids]

    rows, afresh = Rows(kind), Rows(kind)
    for each in (rows, afresh):
        each.set_sort(kind.columns[0], descending=descending)
    rows.update(some(range(2000)), complete=True)
    for query in ("a", "c", "", "b c"):
        for _ in rows.set_query_in_steps(query):
            rows.update(some(chance.choices(range(2100), k=20)), complete=False)
        rows.update(some(chance.choices(range(2100), k=20)), complete=False)
        afresh.update(rows.by_id.values(), complete=True)
        afresh.set_query(query)
        assert rows.shown == afresh.shown
        assert rows.position(rows.shown[77]) == 77


def test_minor_columns_go_when_they_do_not_fit():
    columns = {column: column.width for column in listing().columns}
    assert [column.title for column, _ in fit_columns(columns, 52)] == ["NAME", "ID", "EXTRA"]
    assert [column.title for column, _ in fit_columns(columns, 51)] == ["NAME", "ID"]


def test_a_meter_is_empty_or_full_only_when_it_really_is():
    drawn = ["".join(text for text, _ in cells.meter(used, 1000, 4)) for used in (0, 1, 999, 1000, 2000)]
    assert drawn == ["····", "■···", "■■■·", "■■■■", "■■■■"]


@pytest.mark.parametrize(
    ("query", "shown"),
    [
        ("user:ada", [1]),
        ("USER:Ada,bob", [1, 3]),
        ("user:a*", [1, 2]),
        ("user:*d*m", [2]),
        ("!user:ada", [2, 3]),
        ("!ada", [3]),
        ("user: b", [3]),
        ("colour:red", []),
        ("!", []),
    ],
)
def test_a_filter_takes_fields_and_leaves_words_out(query, shown):
    rows = Rows(replace(listing(), fields={"user": lambda row: [row.name]}))
    rows.update([Row(1, "ada"), Row(2, "adam"), Row(3, "Bob")], complete=True)
    rows.set_query(query)
    assert rows.shown == shown


def test_width_goes_to_the_columns_whose_rows_need_it():
    name, note, extra = Column("NAME", 10, str, grow=1), Column("NOTE", 10, str, grow=3), Column("X", 6, str, minor=5)
    assert share_width({name: 30, note: 4, extra: 6}, 60) == [(name, 30), (note, 4), (extra, 6)]
    assert share_width({name: 30, note: 90, extra: 6}, 42) == [(name, 10), (note, 30)]


@asynchronous
async def test_all_that_the_filter_shows_is_marked_and_the_cursor_stays_with_the_live_rows():
    def is_over(row):
        return row.name == "over"

    kind = replace(listing(), is_over=is_over, order=lambda row: (is_over(row), row.id))
    async with driving(OnePane(kind), (40, 8)) as tui:
        pane, table = tui.app.pane, tui.app.pane.table
        table.update([Row(index, "live") for index in range(20)], complete=True)
        await tui.see("▌ live +0")
        table.update([Row(0, "over")], complete=False)
        await tui.see("▌ live +1")
        await tui.press("end")
        table.update([Row(-1, "live")], complete=False)
        await tui.see("▌ over +0")

        pane.set_filter("!over")
        await tui.press("A")
        assert len(table.targets) == 20
        await tui.press("A")
        assert table.targets == [table.selected]
