"""Read themes: small YAML files that give one colour for each meaning."""

from pathlib import Path

import yaml
from textual.color import Color, ColorParseError
from textual.theme import Theme

from workbench.core.errors import InputError

TONES = ("background", "surface", "selection", "border", "text", "muted", "accent", "busy", "good", "warning", "bad")
"""Each is also a stylesheet variable, such as `$tone-good`."""


def load_themes(folder: Path) -> tuple[list[Theme], list[str]]:
    """The folder's themes, and a note for each file that was skipped."""
    themes, notes = [], []
    for path in sorted(folder.glob("*.yaml")):
        try:
            themes.append(read_theme(path))
        except InputError as error:
            notes.append(f"Skipped the theme {path}: {error}")
    return themes, notes


def read_theme(path: Path) -> Theme:
    try:
        fields = yaml.load(path.read_bytes(), yaml.BaseLoader)
    except (OSError, yaml.YAMLError) as error:
        raise InputError(" ".join(str(error).split())) from None
    if not isinstance(fields, dict):
        raise InputError('it should hold lines such as `accent: "#7aa2f7"`.')
    for key in fields:
        if key != "dark" and key not in TONES:
            raise InputError(f"`{key}` is not a known key. Use dark, {', '.join(TONES)}.")
    dark = str(fields.get("dark", "true")).lower()
    if dark not in ("true", "false"):
        raise InputError("`dark` should be true or false.")
    return _build_theme(path.stem, dark == "true", {tone: _colour(tone, fields.get(tone)) for tone in TONES})


def _colour(tone: str, value: object) -> str:
    try:
        return Color.parse(str(value).lower()).hex6
    except ColorParseError:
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
