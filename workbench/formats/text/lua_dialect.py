"""Which Lua a script was written for. Whatever LuaJIT can run stays there, since newer ones print numbers otherwise."""

import importlib
import re
from collections.abc import Sequence
from types import ModuleType

RUNTIMES = {"5.1": "luajit21", "5.3": "lua53", "5.4": "lua54"}

_STATED = re.compile(r"^(?:--[ \t]*lua:[ \t]*|#!.*lua)(5\.[134])[ \t]*$", re.MULTILINE | re.IGNORECASE)
_NOT_CODE = re.compile(r"""(?:--)?\[(=*)\[.*?\]\1\]|--[^\n]*|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'""", re.DOTALL)
_NEWER_LIBRARY = r"math\.(?:tointeger|type|ult|m(?:ax|in)integer)|string\.(?:pack|unpack|packsize)|utf8(?=\.)"
_ARGUMENTS = r"\s*(?:\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\)|\"\")"


def runtime(version: str) -> ModuleType:
    return importlib.import_module(f"lupa.{RUNTIMES[version]}")


def chunk(text: str) -> bytes:
    return ("--" + text if text.startswith("#") else text).encode(errors="replace")


def stated_version(text: str) -> str | None:
    found = _STATED.search(text)
    return found[1] if found else None


def version_of(texts: Sequence[str]) -> str:
    """Of a script, which comes first, and its modules."""
    if stated := stated_version(texts[0]):
        return stated
    return "5.4" if any(map(_has_newer_syntax, texts)) or _needs_newer_library(_code(texts)) else "5.1"


def _has_newer_syntax(text: str) -> bool:
    """If neither compiles it, the one that reads further names the real mistake."""
    line = _compiles_until("5.1", text)
    return line > 0 and not 0 < _compiles_until("5.4", text) <= line


def _compiles_until(version: str, text: str) -> int:
    """The line of the first syntax error, or 0 if there is none. Nothing is run."""
    lua = runtime(version).LuaRuntime(encoding=None, register_eval=False, register_builtins=False)
    complaint = lua.eval(b'function(text) return (select(2, load(text, "=", "t"))) end')(chunk(text))
    found = re.search(rb":(\d+):", complaint or b"")
    return int(found[1]) if found else int(complaint is not None)


def _code(texts: Sequence[str]) -> str:
    """Without comments, and with empty strings."""
    return "\n".join(_NOT_CODE.sub(lambda found: " " if found[0][0] == "-" else '""', text) for text in texts)


def _needs_newer_library(code: str) -> bool:
    """A script that tests for a name, or defines it, gets by without it."""
    for name in set(re.findall(rf"(?<![\w.:])(?:{_NEWER_LIBRARY})\b", code)):
        word = re.escape(name)
        defined = rf"\b(?:local|function)\s+{word}\b|\b{word}\s*=(?!=)"
        tested = rf"\b(?:not|if)\s+{word}\s+then\b|\b{word}\s*(?:[=~]=\s*nil|or|and)\b"
        if not re.search(f"{defined}|{tested}", code):
            return True
    return False


def takes_execute_as_truth(texts: Sequence[str]) -> bool:
    """Whether it reads `os.execute` as Lua 5.2 and later answer, and nowhere as the number that 5.1 gives."""
    code = _code(texts)
    # A function that returns the result stands for it, and so does a variable that holds it.
    returning = r"\bfunction\s+([\w.:]+)\s*\((?:(?!\bfunction\b).)*?\breturn\s+os\.execute\b"
    returners = re.findall(returning, code, re.DOTALL)
    names = "|".join(["os\\.execute", *(re.split("[.:]", each)[-1] for each in returners)])
    call = rf"(?<![\w.:])(?:\w+[.:])?(?:{names}){_ARGUMENTS}"
    holders = re.findall(rf"([\w.]+)\s*((?:,\s*\w+\s*)*)=\s*{call}", code)
    result = "(?:" + "|".join([call, *(rf"(?<![\w.]){re.escape(name)}\b" for name, _ in holders)]) + ")"
    other = r"(?!\s*(?:true|false|nil)\b)"
    as_number = rf"{result}[\s)]*(?:[=~]={other}|[<>/%*+-])|(?:[=~]=|[<>]=?|\btonumber\s*\()\s*{result}"
    as_truth = rf"(?:\bnot\b|\bassert\s*\()[\s(]*{result}|{result}[\s)]*(?:(?:then|and|or)\b|[=~]=\s*(?:true|nil)\b)"
    return not re.search(as_number, code) and (any(more for _, more in holders) or bool(re.search(as_truth, code)))
