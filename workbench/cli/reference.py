"""Print the command reference, from the commands' own help: `python -m workbench.cli.reference`."""

from collections.abc import Iterator
from typing import Any

import typer

from workbench.cli.main import app

WIDTH = 110
HEADING = "# Commands\n\nThis is each command's `--help`. `make docs` writes it.\n"


def _sections(command: Any, name: str, parent: typer.Context | None) -> Iterator[str]:
    context = typer.Context(command, parent, name, terminal_width=WIDTH, help_option_names=["-h", "--help"])
    yield f"\n## {context.command_path}\n\n```text\n{command.get_help(context).strip()}\n```\n"
    for each in command.list_commands(context) if hasattr(command, "list_commands") else ():
        yield from _sections(command.get_command(context, each), each, context)


def reference() -> str:
    return HEADING + "".join(_sections(typer.main.get_command(app), "workbench", None))


if __name__ == "__main__":
    print(reference(), end="")
