import pytest
from textual.color import Color

from workbench.bundled import bundled_folder
from workbench.tui.settings.themes import OWNER_TONES, load_themes

DARK = (bundled_folder("themes") / "dark.yaml").read_text()


def luminance(colour):
    red, green, blue = (
        part / 12.92 if part <= 0.04045 else ((part + 0.055) / 1.055) ** 2.4 for part in Color.parse(colour).normalized
    )
    return 0.2126 * red + 0.7152 * green + 0.0722 * blue


def test_bundled_themes_load_and_their_text_is_readable():
    themes, notes = load_themes(bundled_folder("themes"))
    assert not notes
    assert {"dark", "light", "high-contrast"} <= {theme.name for theme in themes}
    for theme in themes:
        for tone in ("text", "muted", "accent", "busy", "good", "warning", "bad", *OWNER_TONES):
            for ground, least in (("background", 4.5), ("selection", 3)):
                low, high = sorted(luminance(theme.variables[f"tone-{name}"]) for name in (tone, ground))
                assert (high + 0.05) / (low + 0.05) >= least, (theme.name, tone, ground)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (DARK.replace('"#7aa2f7"', "#7aa2f7", 1), "`accent` needs a colour in quotes"),
        (DARK + "acent: red\n", "`acent` is not a known key"),
        ("", "should hold lines"),
        ("text: [", "line 1"),
    ],
)
def test_a_bad_theme_is_skipped_with_a_note(tmp_path, text, cause):
    (tmp_path / "bad.yaml").write_text(text)
    (tmp_path / "windows.yaml").write_bytes(DARK.replace("\n", "\r\n").encode("utf-8-sig"))
    themes, [note] = load_themes(tmp_path)
    assert [theme.name for theme in themes] == ["windows"]
    assert "bad.yaml" in note and cause in note
