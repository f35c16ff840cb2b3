"""Read themes: small YAML files that give one colour for each meaning."""

import contextlib
from itertools import cycle
from pathlib import Path
from typing import Any

from textual.app import App
from textual.color import Color, ColorParseError
from textual.theme import Theme

from workbench.bundled import bundled_folder
from workbench.formats.locations import default_path
from workbench.formats.text.yaml import load_yaml
from workbench.model.errors import InputError

DEFAULT_THEME = "dark"
TONES = ("background", "surface", "selection", "border", "text", "muted", "accent", "busy", "good", "warning", "bad")
"""Each is also a stylesheet variable, such as `$tone-good`."""
OWNER_TONES = tuple(f"owner-{number}" for number in range(8))
"""For telling users apart. A theme's `owners` gives them, and is gone through again if it is shorter."""


def config_folder() -> Path:
    return Path(default_path()).parent


def dress(app: App[Any]) -> tuple[list[str], list[str]]:
    """Give the app its themes, and the one chosen last. Return their names, and notes on what was skipped."""
    bundled, notes = load_themes(bundled_folder("themes"))
    own, own_notes = load_themes(config_folder() / "themes")
    themes = {theme.name: theme for theme in (*bundled, *own)}
    if not themes:
        raise InputError(f"There is no usable theme in {bundled_folder('themes')}. Install Workbench again.")
    for theme in themes.values():
        app.register_theme(theme)
    chosen = DEFAULT_THEME
    with contextlib.suppress(OSError):
        chosen = (config_folder() / "theme").read_text("utf-8-sig", "replace").strip() or chosen
    app.theme = next(name for name in (chosen, chosen.lower(), DEFAULT_THEME, *themes) if name in themes)
    if app.theme.lower() != chosen.lower():
        own_notes.append(f"There is no theme {chosen!r}, which {config_folder() / 'theme'} names. Choose another.")

    return list(themes), notes + own_notes


def remember_theme(name: str) -> None:
    config_folder().mkdir(parents=True, exist_ok=True)
    (config_folder() / "theme").write_text(f"{name}\n", "utf-8", "replace")


def load_themes(folder: Path) -> tuple[list[Theme], list[str]]:
    """The folder's themes, and a note for each file that was skipped."""
    themes, notes = [], []
    for path in sorted(path for path in folder.glob("*") if path.suffix.lower() in (".yaml", ".yml")):
        try:
            themes.append(read_theme(path))
        except InputError as error:
            notes.append(f"Skipped the theme {path}: {error}")
    return themes, notes


def read_theme(path: Path) -> Theme:
    root = load_yaml(str(path))
    if not isinstance(root.value, dict):
        raise InputError('it should hold lines such as `accent: "#7aa2f7"`.')
    nodes = {key.lower(): node for key, node in root.value.items()}
    listed = nodes.pop("owners").one_or_more() if "owners" in nodes else []
    fields = {key: node.text() for key, node in nodes.items()}
    for key in fields:
        if key != "dark" and key not in TONES:
            raise InputError(f"`{key}` is not a known key. Use dark, owners, {', '.join(TONES)}.")
    dark = str(fields.get("dark", "true")).lower()
    if dark not in ("true", "false"):
        raise InputError("`dark` should be true or false.")
    colours = {tone: _colour(tone, fields.get(tone)) for tone in TONES}
    owners = [_colour("owners", each.text()) for each in listed] or [colours[it] for it in ("busy", "accent", "good")]
    return _build_theme(path.stem, dark == "true", colours | dict(zip(OWNER_TONES, cycle(owners))))


def _colour(tone: str, value: object) -> str:
    try:
        return Color.parse(str(value).lower()).hex6
    except (ColorParseError, ValueError):
        raise InputError(f'`{tone}` needs a colour in quotes, such as "#7aa2f7".') from None


def _build_theme(name: str, dark: bool, colours: dict[str, str]) -> Theme:
    return Theme(
        name=name,
        dark=dark,
        primary=colours["accent"],
        secondary=colours["busy"],
        accent=colours["accent"],
        success=colours["good"],
        warning=colours["warning"],
        error=colours["bad"],
        foreground=colours["text"],
        background=colours["background"],
        surface=colours["surface"],
        panel=colours["surface"],
        variables={f"tone-{tone}": colour for tone, colour in colours.items()},
    )
