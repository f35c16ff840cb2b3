"""Each user has one colour in every view."""

from workbench.tui.cells import Span
from workbench.tui.settings.themes import OWNER_TONES

_tones: dict[str, str] = {}


def tone_of(user: str) -> str:
    """Colours go round in order of appearance. By a hash of the name, four users would seldom have four colours."""
    return _tones.setdefault(user, OWNER_TONES[len(_tones) % len(OWNER_TONES)])


def owner(user: str) -> Span:
    return user, tone_of(user)
