"""Write the pages of the manual that follow from the code: `python -m workbench.cli.reference FOLDER`."""

import ast
import inspect
import re
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import typer

from workbench.cli.main import app
from workbench.cli.registry import COMMANDS
from workbench.client.client import Client
from workbench.formats.job.options import OPTIONS, RESERVATION_OPTIONS, JobOption

WIDTH = 110
_MODIFY = {"never": "", "waiting": "While it waits", "always": "At any time"}
_COMMANDS_HEADING = """\
# Commands

This is each command's `--help`, without the [job options](job-options.md) that several share. `make docs` writes it.
"""
_JOB_SECTIONS = re.compile(rf"(?ms)\n\n(?:{'|'.join({each.section for each in OPTIONS})}):\n.*?(?=\n\n|\Z)")
_OPTIONS_HEADING = """\
# Job options

`submit`, `run` and `rerun` take these flags, and [Jobs](../topics/jobs.md) shows them in use. Each is also a key of job
files and a [keyword in Python](python.md#job-keywords), with `_` in place of `-`. A flag that ends in `...` may be
repeated, or given as a list in a file. The last column says when `modify` can change it.
[Durations and sizes](cluster-file.md#values) are written as in the cluster file. `make docs` writes this page.
"""
_CLIENT_HEADING = """\
# Methods of Client

[Python](python.md) says how to make a `workbench.Client`, which keywords jobs take and which errors are raised.
`make docs` writes this page from the methods' own signatures and docstrings.
"""


def _table(headings: Iterable[str], rows: Iterable[Iterable[str]]) -> str:
    first, *others = ("| " + " | ".join(cell.replace("|", "\\|") for cell in row) + " |\n" for row in (headings, *rows))
    return "\n" + first + re.sub(r"[^|\n]+", "---", first) + "".join(others)


def _helps(command: Any, name: str, parent: typer.Context | None) -> Iterator[str]:
    context = typer.Context(command, parent, name, terminal_width=WIDTH, help_option_names=["-h", "--help"])
    text, has_job_options = _JOB_SECTIONS.subn("", command.get_help(context).strip())
    yield f"\n## {context.command_path}\n\n```text\n{text}\n```\n"
    if has_job_options:
        yield f"\nIt also takes [job options](job-options.md{'#reservations' * (name == 'reserve')}).\n"
    for each in command.list_commands(context) if hasattr(command, "list_commands") else ():
        yield from _helps(command.get_command(context, each), each, context)


def commands() -> str:
    rows = [(topic, ", ".join(f"[{name}](#workbench-{name})" for name in names)) for topic, names in COMMANDS.items()]
    helps = _helps(typer.main.get_command(app), "workbench", None)
    return _COMMANDS_HEADING + _table(("Topic", "Commands"), rows) + "".join(helps)


def _flag(option: JobOption) -> str:
    return f"`--{option.name.replace('_', '-')} {option.metavar}".strip() + "..." * (option.kind == "list") + "`"


def _meaning(option: JobOption) -> str:
    others = [f"`{alias}`" for alias in option.aliases if not alias.endswith("_")]
    lacking = [f"`{command}`" for command in option.not_for.split()]
    return (
        option.help.replace("*", "\\*")
        + f" Also named {' or '.join(others)}." * bool(others)
        + f" Not for {' or '.join(lacking)}." * bool(lacking)
    )


def job_options() -> str:
    page = _OPTIONS_HEADING
    for section in dict.fromkeys(each.section for each in OPTIONS):
        rows = [(_flag(each), _meaning(each), _MODIFY[each.change]) for each in OPTIONS if each.section == section]
        page += f"\n## {section}\n" + _table(("Flag", "Meaning", "`modify`"), rows)
    page += "\n## Reservations\n\n[`reserve`](../topics/leases.md#reservations) takes these.\n"
    reserving = [(_flag(each), _meaning(each._replace(not_for=""))) for each in RESERVATION_OPTIONS]
    return page + _table(("Flag", "Meaning"), reserving)


def _signature(method: ast.FunctionDef) -> str:
    """The arguments' types are left to the reader's editor."""
    for argument in ast.walk(method.args):
        if isinstance(argument, ast.arg):
            argument.annotation = None
    arguments, found = re.subn(r"\Aself(, )?", "", ast.unparse(method.args))
    result = re.sub(r"views\.|'", "", ast.unparse(method.returns)) if method.returns else "None"
    return f"{'client' if found else 'Client'}.{method.name}({arguments}) -> {result}"


def client_methods() -> str:
    """The comments between the methods are the headings."""
    source = inspect.getsource(Client)
    public = source.partition("\n    # Internal\n")[0].splitlines()
    parts = {number: f"\n## {line[6:]}\n" for number, line in enumerate(public, 1) if line.startswith("    # ")}
    for method in ast.iter_child_nodes(ast.parse(source).body[0]):
        if isinstance(method, ast.FunctionDef) and method.name[0] != "_" and (text := ast.get_docstring(method)):
            parts[method.lineno] = f"\n### {method.name}\n\n`{_signature(method)}`\n\n{text}\n"
    return _CLIENT_HEADING + "".join(parts[number] for number in sorted(parts))


GENERATED = {"commands.md": commands, "job-options.md": job_options, "client.md": client_methods}

if __name__ == "__main__":
    for name, write in GENERATED.items():
        Path(sys.argv[1], name).write_text(write())
