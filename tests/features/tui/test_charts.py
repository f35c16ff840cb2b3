import pytest

from workbench.bundled import bundled_folder
from workbench.tui.details.charts import Chart, Curve, Sheet, draw
from workbench.tui.settings.themes import read_theme

COLOURS = read_theme(bundled_folder("themes") / "dark.yaml").variables


@pytest.mark.parametrize(
    "points",
    [
        [],
        [(0, 0)],
        [(5, -3), (5, -3)],
        [(1, 1e-320), (2, 2e-320)],
        [(1, -1e308), (2, 1e308), (3, 1)],
        [(2**62, 1), (2**62 + 1, 1 + 1e-15)],
        [(9, 1), (1, 10**400), (-4, 1e100)],
    ],
)
@pytest.mark.parametrize("size", [(20, 4), (77, 19)])
def test_any_values_that_a_task_reports_are_drawn_within_the_room(points, size):
    chart = Chart([("[/b]\x1b", "text")], [Curve(points, "busy", "12.0"), Curve(points[:1], "good", "12.1")])
    lines = draw(Sheet([chart]), *size, COLOURS)
    assert lines[0].plain.startswith("[/b]\\x1b") and len(lines) == size[1]
    assert max(len(line.plain.rstrip()) for line in lines) <= size[0]
    assert ("12.0" in "".join(line.plain for line in lines)) == bool(points)
