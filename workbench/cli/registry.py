"""The table of commands. A command's module is imported only when it is used, which keeps start-up quick."""

import inspect
import signal
import sys
from importlib import import_module
from typing import Any

import typer
from typer import _click
from typer._coercion import RuntimeParam
from typer.core import TyperArgument, TyperCommand, TyperGroup, TyperOption

# Each section of the help lists modules of `commands`, and the commands that each holds under their own names.
SECTIONS: dict[str, dict[str, str]] = {
    "Set up": {"demo": "demo", "setup": "init doctor reload"},
    "Jobs": {
        "submit": "submit run",
        "jobs": "wait cancel hold release retry collect",
        "modify": "modify",
        "launch": "launch",
        "shell": "shell",
    },
    "Leases": {"leases": "reserve lease"},
    "Services": {"services": "service services"},
    "Look": {"lists": "hosts offers leases jobs tasks", "details": "show why logs events", "usage": "usage"},
    "Policy": {"policy": "policy"},
    "Hosts": {"exec": "exec", "hosts": "drain undrain declare-dead", "gc": "gc"},
    "Other formats": {"sbatch": "sbatch", "singa": "singa", "simulate": "simulate"},
    "Controller": {"controller": "up status down", "serve": "serve"},
}
_MODULES = {
    name: module for section in SECTIONS.values() for module, names in section.items() for name in names.split()
}
_WITH_HIDDEN = _MODULES | {"bridge": "bridge"}

BROKEN_PIPE = 128 + signal.SIGPIPE


class _AsGiven(RuntimeParam):
    def _coerce_value(self, value: Any, param: object, ctx: _click.Context) -> Any:
        return value


def _leave_text_alone(parameters: list[_click.Parameter]) -> list[_click.Parameter]:
    """Typer would load pydantic to turn text into text, which takes longer than the rest of most commands."""
    for parameter in parameters:
        assert isinstance(parameter, TyperArgument | TyperOption)
        declared = parameter.type_descriptor
        if declared.annotation in (str, list[str], bool):
            parameter._runtime_param = _AsGiven(declared.parameter_info, declared.annotation)
    return parameters


class Command(TyperCommand):
    """Help that keeps the lines of its examples and sorts its options under headings."""

    def get_params(self, ctx: _click.Context) -> list[_click.Parameter]:
        return _leave_text_alone(super().get_params(ctx))

    def collect_usage_pieces(self, ctx: _click.Context) -> list[str]:
        arguments = (each.metavar for each in self.params if each.param_type_name == "argument" and each.metavar)
        return ["[OPTIONS]", *arguments]

    def format_help_text(self, ctx: _click.Context, formatter: _click.HelpFormatter) -> None:
        _write_description(self, formatter)

    def format_options(self, ctx: _click.Context, formatter: _click.HelpFormatter) -> None:
        sections: dict[str, list[tuple[str, str]]] = {}
        for parameter in self.get_params(ctx):
            record = parameter.get_help_record(ctx)
            if record is not None and parameter.param_type_name == "option":  # The usage line has the arguments.
                heading = getattr(parameter, "rich_help_panel", None) or "Options"
                sections.setdefault(heading, []).append(record)
        for heading, records in sections.items():
            with formatter.section(heading):
                formatter.write_dl(records)


class LazyGroup(TyperGroup):
    def get_params(self, ctx: _click.Context) -> list[_click.Parameter]:
        return _leave_text_alone(super().get_params(ctx))

    def list_commands(self, ctx: _click.Context) -> list[str]:
        return list(_MODULES)

    def get_command(self, ctx: _click.Context, cmd_name: str) -> _click.Command | None:
        if cmd_name in _WITH_HIDDEN and cmd_name not in self.commands:
            self.commands[cmd_name] = _load(cmd_name)
        return self.commands.get(cmd_name)

    def resolve_command(
        self, ctx: _click.Context, args: list[str]
    ) -> tuple[str | None, _click.Command | None, list[str]]:
        if args[0] not in _WITH_HIDDEN and not ctx.resilient_parsing:
            from workbench.formats.text.located_values import suggest
            from workbench.formats.text.sanitize import quoted

            ctx.fail(f"There is no command {quoted(args[0])}. {suggest(args[0], _MODULES)}")
        return super().resolve_command(ctx, args)

    def invoke(self, ctx: _click.Context) -> Any:
        try:
            result = super().invoke(ctx)
            sys.stdout.flush()
        except BrokenPipeError:
            raise typer.Exit(BROKEN_PIPE) from None
        return result

    def format_help_text(self, ctx: _click.Context, formatter: _click.HelpFormatter) -> None:
        _write_description(self, formatter)

    def format_commands(self, ctx: _click.Context, formatter: _click.HelpFormatter) -> None:
        width = max(map(len, _MODULES))
        for heading, modules in SECTIONS.items():
            names = " ".join(modules.values()).split()
            with formatter.section(heading):
                formatter.write_dl([(name.ljust(width), _load(name).get_short_help_str(100)) for name in names])


def _load(name: str) -> _click.Command:
    """A command is a function, or a `Typer` if it has commands of its own. A function may name its `command_class`."""
    found = getattr(import_module(f"workbench.cli.commands.{_WITH_HIDDEN[name]}"), name.replace("-", "_"))
    if isinstance(found, typer.Typer):
        group = typer.main.get_group(found)
        group.name = name
        return group
    app = typer.Typer(add_completion=False, rich_markup_mode=None)
    app.command(name, cls=getattr(found, "command_class", Command))(found)
    return typer.main.get_command(app)


def _write_description(command: _click.Command, formatter: _click.HelpFormatter) -> None:
    text, _, examples = inspect.cleandoc(command.help or "").partition("Examples:\n")
    formatter.write_paragraph()
    with formatter.indentation():
        formatter.write_text(text.strip())
    if examples:
        formatter.write(f"\nExamples:\n{examples}\n")
