"""What an environment needs, whichever kind of file said so."""

import os
import re
from dataclasses import dataclass, field
from urllib.parse import unquote, urlsplit

from workbench.formats.text.sanitize import plain
from workbench.model.errors import InputError

_LOGIN = re.compile(r"(?P<scheme>\bhttps?://)(?P<login>[^\s/\"'#?]+)@(?P<server>[^\s/\"'#?@]+)")
_VARIABLE = re.compile(r"\$\{([A-Z0-9_]+)\}")


@dataclass
class LocalProject:
    """Source of the user's own, which each task imports from its snapshot."""

    folder: str
    import_roots: list[str]
    name: str | None
    version: str
    entry_points: dict[str, dict[str, str]]


@dataclass
class Needs:
    texts: dict[str, str] = field(default_factory=dict)
    """The files that uv or conda are to read, by name."""
    files: dict[str, str] = field(default_factory=dict)
    """Local packages: the path of each, by its name in the recipe."""
    projects: dict[str, LocalProject] = field(default_factory=dict)
    python: str = ""
    requires_python: str = ""
    default_index: str = ""
    """`-` if pyproject.toml names its own."""
    extra_indexes: list[str] = field(default_factory=list)
    links: list[str] = field(default_factory=list)
    trusted: list[str] = field(default_factory=list)
    no_index: bool = False
    locked_urls: list[str] = field(default_factory=list)
    logins: dict[str, tuple[str, str]] = field(default_factory=dict)
    """By server: the user and the password that were taken out of its URLs."""
    variables: dict[str, str] = field(default_factory=dict)
    """Those that a requirements file names outside a login. They may be tokens too."""
    notes: list[str] = field(default_factory=list)

    @property
    def is_conda(self) -> bool:
        return "environment.yml" in self.texts

    def add_wheel(self, path: str) -> None:
        if not os.path.isfile(path):
            raise InputError(f"{plain(path)}: no such package file.")
        if path not in self.files.values():
            self.files[f"wheels/{len(self.files)}/{os.path.basename(path)}"] = path

    def without_logins(self, text: str) -> str:
        def take(found: re.Match[str]) -> str:
            user, _, password = expand(found["login"]).partition(":")
            self.logins[urlsplit(f"//{found['server']}").hostname or ""] = unquote(user), unquote(password)
            return found["scheme"] + found["server"]

        text = _LOGIN.sub(take, text) if "@" in text else text
        self.variables |= {name: os.environ[name] for name in _VARIABLE.findall(text) if name in os.environ}
        return text


def expand(text: str) -> str:
    """As pip does, `${NAME}` stays if it is not set."""
    return _VARIABLE.sub(lambda found: os.environ.get(found[1], found[0]), text)
