"""Putting a task's parameters in place of `{NAME}`, so that each reaches the program as the text that it is."""

import os
import re
import shlex
from collections.abc import Mapping, Sequence

from workbench.model.request import JobRequest
from workbench.model.sweep import NAME, variable

_BRACES = re.compile(rf"\{{({NAME.pattern})\}}")
_SHELLS = frozenset({"sh", "bash", "dash", "zsh", "ksh"})
_TOKEN = (
    rf"""(?P<braces>\{{{NAME.pattern}\}})|\$\{{|\$\(|<<<|<<-?[ \t]*(?P<quote>['"\\]?)(?P<end>[A-Za-z_][\w.-]*)"""
    r"|\bcase(?=\s[^\n;]{1,200}?\sin\b)|\besac\b|."
)
_SUM = "))"
_QUOTED_REFERENCE = {"'": "'\"${%s}\"'", '"': "${%s}", _SUM: "${%s}"}
_CLOSERS = {"$(": ")", "(": ")", "case": "esac"}


def names_used(request: JobRequest) -> set[str]:
    command = request.command
    scripts = {0} if isinstance(command, str) else _scripts_among(command)
    words = enumerate([command] if isinstance(command, str) else command)
    texts = [word.replace("${", "") if place in scripts else word for place, word in words]
    return {name for text in (*texts, *request.env.values()) for name in _BRACES.findall(text)}


def fill_text(text: str, parameters: Mapping[str, str]) -> str:
    """In one pass, so braces in a value stay too."""
    return _BRACES.sub(lambda found: parameters.get(found[1], found[0]), text)


def fill_command(command: Sequence[str] | str, parameters: Mapping[str, str]) -> list[str] | str:
    if isinstance(command, str):
        return _fill_script(command, parameters)
    scripts = _scripts_among(command)
    return [(_fill_script if place in scripts else fill_text)(word, parameters) for place, word in enumerate(command)]


def _scripts_among(words: Sequence[str]) -> set[int]:
    """The places of the words that a shell will read, as in `sh -c WORD` or `bash -e -o pipefail -c WORD`."""
    places = set()
    shell_at = None
    for place, word in enumerate(words):
        if os.path.basename(word) in _SHELLS:
            shell_at = place
        elif (
            shell_at is not None
            and not word.startswith(("-", "+"))
            and not re.fullmatch(r"[-+]\w*[oO]", words[place - 1])
        ):
            if any(re.fullmatch(r"-[A-Za-z]*c[A-Za-z]*", option) for option in words[shell_at:place]):
                places.add(place)
            shell_at = None
    return places


def _fill_script(script: str, parameters: Mapping[str, str]) -> str:
    """A value that needs quoting becomes a reference to its variable, which the shell expands and never parses.

    `${NAME}` is the shell's own, and stays.
    """
    pieces: list[str] = []
    opened = [""]
    documents: list[tuple[str, bool, int]] = []
    at, tokens = 0, re.compile(_TOKEN, re.DOTALL)
    while found := tokens.match(script, at):
        token, at, inside = found[0], found.end(), opened[-1]
        if found["braces"] and (name := token[1:-1]) in parameters:
            is_plain = shlex.quote(parameters[name]) == parameters[name]
            token = parameters[name] if is_plain else _QUOTED_REFERENCE.get(inside, '"${%s}"') % variable(name)
        elif inside == "'" and found["end"]:
            token, at = "<<", found.start() + 2
        elif token == inside != "" or (token, inside) == (")", _SUM):
            opened.pop()
        elif inside == "'":
            pass
        elif token == "\\":
            token, at = script[at - 1 : at + 1], at + 1
        elif token == "(" and (inside == _SUM or (inside == ")" and pieces[-1].endswith("("))):
            opened.append(_SUM)
        elif token in ("$(", "`") or (inside != '"' and token in ("'", '"', "(", "case")):
            opened.append(_CLOSERS.get(token, token))
        elif found["end"] and inside in ('"', _SUM):
            token, at = "<<", found.start() + 2
        elif found["end"]:
            documents.append((found["end"], bool(found["quote"]), len(pieces)))
            at += found["quote"] in ("'", '"')
            token = script[found.start() : at]
        elif token == "#" and inside != '"' and script[at - 2 : at - 1] in ("", " ", "\t", "\n", ";"):
            at = len(script) if (end := script.find("\n", at)) < 0 else end
            token = script[found.start() : at]
        elif token == "\n" and inside != '"':
            for word, is_quoted, place in documents:
                body, new_word, at = _fill_document(script, at, word, is_quoted, parameters)
                pieces[place], token = pieces[place].replace(word, new_word), token + body
            documents.clear()
        pieces.append(token)
    return "".join(pieces)


def _fill_document(
    script: str, at: int, end: str, is_quoted: bool, parameters: Mapping[str, str]
) -> tuple[str, str, int]:
    """A here-document, its last word and where it stops.

    The shell expands nothing in a quoted one, so that gets the values, and a last word that none of them holds.
    """
    last = re.compile(rf"^\t*{re.escape(end)}$\n?", re.MULTILINE).search(script, at)
    start, stop = last.span() if last else (len(script), len(script))
    if not is_quoted:
        references = {name: f"${{{variable(name)}}}" for name in parameters}
        return "${".join(fill_text(part, references) for part in script[at:stop].split("${")), end, stop
    body, new_end = fill_text(script[at:start], parameters), end
    while re.search(rf"^\t*{re.escape(new_end)}", body, re.MULTILINE):
        new_end += "_" * len(new_end)
    return body + script[start:stop].replace(end, new_end), new_end, stop
