"""Name keys in sentences and on borders as the user has mapped them."""

import re
from functools import cache
from typing import Any

from textual.app import App
from textual.keys import format_key

from workbench.tui.settings.keymap import class_scopes

_BINDING_ID = re.compile(r"\{([a-z]+\.[a-z_]+)\}")


@cache
def _default_keys(binding_id: str) -> str:
    return {binding.id: binding.key for scope in class_scopes() for binding in scope}[binding_id]


def key_of(app: App[Any], binding_id: str) -> str:
    """Spelled out, where the footer has only room for `^r`."""
    key: str = getattr(app, "remapped_keys", {}).get(binding_id, _default_keys(binding_id)).split(",")[0]
    return key if "+" in key or key == "enter" else format_key(key)


def with_keys(app: App[Any], sentence: str) -> str:
    """Put the key in place of each `{binding.id}`. Only for our own words, never for a user's."""
    return _BINDING_ID.sub(lambda match: key_of(app, match[1]), sentence)
