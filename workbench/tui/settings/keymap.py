"""The user's own keys: a YAML file of binding ids and the keys that replace their defaults."""

import difflib
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from textual.binding import Binding
from textual.dom import DOMNode
from textual.keys import Keys, key_to_character

from workbench.formats.text.yaml import load_yaml
from workbench.model.errors import InputError

Scope = Sequence[Binding]
"""Bindings that are in force together, and so cannot share a key."""

_NAMED = {key.value for key in Keys} | {"space"}
_ALIASES = {"esc": "escape", "return": "enter", "pgup": "pageup", "pgdn": "pagedown", "del": "delete"}


def own_bindings(kind: type) -> list[Binding]:
    return [binding for binding in vars(kind).get("BINDINGS", ()) if isinstance(binding, Binding) and binding.id]


def class_scopes(base: type = DOMNode) -> Iterator[Scope]:
    """The bindings of each of our widgets and screens."""
    kinds: list[type] = base.__subclasses__()
    for kind in kinds:
        if kind.__module__.startswith("workbench."):
            yield own_bindings(kind)
        yield from class_scopes(kind)


def load_keymap(path: Path, scopes: Sequence[Scope]) -> tuple[dict[str, str], list[str]]:
    """Keys by binding id, and a note for each entry that was skipped."""
    try:
        entries = _read_entries(path) if os.path.exists(path) else {}
    except InputError as error:
        return {}, [f"Skipped {error}"]
    known = sorted({binding.id or "" for scope in scopes for binding in scope})
    keymap, skipped = {}, {}
    for written, value in entries.items():
        name = written.lower()
        words = [value] if value == "," else value.split(",") if isinstance(value, str) else value
        keys = [_key_name(str(word).strip()) for word in words]
        if name not in known:
            nearest = difflib.get_close_matches(name, known, 1)
            skipped[name] = "there is no such id. " + (f"Did you mean {nearest[0]}?" if nearest else "Help lists them.")
        elif not keys or not all(keys):
            skipped[name] = f'{value!r} is not a key. Write one such as x, X, ctrl+x, f5 or "#".'
        else:
            keymap[name] = ",".join(keys)
    while clash := _find_clash(keymap, scopes):
        del keymap[clash[0]]
        skipped[clash[0]] = f"{clash[1]} has that key. Move that one too, or choose another."
    return keymap, [f"Skipped `{name}` in {path}: {why}" for name, why in skipped.items()]


def _read_entries(path: Path) -> dict[str, str | list[str]]:
    root = load_yaml(str(path))
    if not root.is_null and not isinstance(root.value, dict):
        raise InputError(f"{path}: it should hold lines such as `jobs.logs: L`.")
    return {
        name: node.value if isinstance(node.value, str) else [key.text() for key in node.one_or_more()]
        for name, node in root.mapping().items()
    }


def _key_name(word: str) -> str:
    """Textual's name for the key, or nothing if there is no such key."""
    if len(word) == 1:
        return "comma" if word == "," else next(iter(Binding.make_bindings([(word, "")]))).key
    word = _ALIASES.get(word.lower(), word.lower())
    if re.fullmatch(r"shift\+[a-z]", word):
        return word[-1].upper()
    return word if word in _NAMED or re.fullmatch(r"alt\+\w", word) or key_to_character(word) else ""


def _find_clash(keymap: Mapping[str, str], scopes: Sequence[Scope]) -> tuple[str, str] | None:
    for name in reversed(list(keymap)):
        for scope in scopes:
            defaults = {binding.id or "": binding.key for binding in scope}
            if name not in defaults:
                continue
            for other, keys in defaults.items():
                shared_by_design = set(keys.split(",")) & set(defaults[name].split(","))
                if not shared_by_design and set(keymap.get(other, keys).split(",")) & set(keymap[name].split(",")):
                    return name, other
    return None
