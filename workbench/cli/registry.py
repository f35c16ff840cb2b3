"""The table of commands. A command's module is imported only when it is used, which keeps start-up quick."""

import inspect
import signal
import sys
from functools import partial
from importlib import import_module
from typing import Any

import typer
from typer.core import TyperCommand, TyperGroup

# Each section of the help lists modules of `commands`, and the commands that each holds under their own names.
SECTIONS: dict[str, dict[str, str]] = {
    "Start here": {"setup": "init", "submit": "run submit", "lists": "jobs", "details": "logs"},
    "Follow jobs": {"details": "show why", "lists": "tasks", "jobs": "wait", "usage": "samples"},
    "Change jobs": {"jobs": "cancel hold release retry", "rerun": "rerun", "modify": "modify"},
    "Get results": {"jobs": "collect files", "results": "results"},
    "Work on a host": {"shell": "shell", "inside": "attach forward ssh-config"},
    "Book ahead": {"leases": "reserve lease", "lists": "leases"},
    "Services": {"services": "service services"},
    "See the lab": {"lists": "hosts offers", "usage": "gpus usage attention metrics", "details": "events"},
    "Slurm's commands": {
        "sbatch": "sbatch",
        "slurm": "srun salloc squeue sacct scancel scontrol sinfo sacctmgr slurm-commands",
    },
    "Look after hosts": {"setup": "doctor", "hosts": "drain undrain declare-dead", "exec": "exec", "gc": "gc"},
    "Run the lab": {
        "members": "members",
        "notices": "notices",
        "policy": "policy",
        "launch": "launch",
        "backup": "backup restore",
    },
    "The controller": {"controller": "up status down", "setup": "reload", "serve": "serve"},
    "Other": {"demo": "demo", "simulate": "simulate", "singa": "singa"},
}
_MODULES = {
    name: module for section in SECTIONS.values() for module, names in section.items() for name in names.split()
}
COMMANDS = {heading: " ".join(section.values()).split() for heading, section in SECTIONS.items()}
_WITH_HIDDEN = _MODULES | {"slurm-sbatch": "slurm", "bridge": "bridge", "ssh-proxy": "inside"}

DESCRIBE_ALL = "workbench.describe_all"
BROKEN_PIPE = 128 + signal.SIGPIPE


def unknown_flag(error: typer.TyperException) -> str | None:
    """Typer names no public class for this error."""
    return getattr(error, "option_name", None) if hasattr(error, "possibilities") else None


def _leave_text_alone(parameters: list[Any]) -> list[Any]:
    """Typer would load pydantic to turn text into text, which takes longer than the rest of most commands."""
    for parameter in parameters:
        if getattr(getattr(parameter, "type_descriptor", None), "annotation", None) in (str, list[str], bool):
            parameter.process_value = partial(_as_given, parameter)
    return parameters


def _as_given(parameter: Any, context: typer.Context, value: Any) -> Any:
    if parameter.required and not value:
        return type(parameter).process_value(parameter, context, value)
    return value if parameter.callback is None else parameter.callback(context, parameter, value)


class Command(TyperCommand):
    """Help that keeps the lines of its examples and sorts its options under headings."""

    def get_params(self, ctx: Any) -> list[Any]:
        return _leave_text_alone(super().get_params(ctx))

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        arguments = (each.metavar for each in self.params if each.param_type_name == "argument" and each.metavar)
        return ["[OPTIONS]", *arguments]

    def format_help_text(self, ctx: Any, formatter: Any) -> None:
        _write_description(self, formatter)

    def format_options(self, ctx: Any, formatter: Any) -> None:
        sections: dict[str, list[tuple[str, str]]] = {}
        for parameter in self.get_params(ctx):
            record = parameter.get_help_record(ctx)
            if record is not None and parameter.param_type_name == "option":  # The usage line has the arguments.
                heading = getattr(parameter, "rich_help_panel", None) or "Options"
                sections.setdefault(heading, []).append(record)
        for heading, records in sections.items():
            with formatter.section(heading):
                formatter.write_dl(records)


class UnparsedCommand(Command):
    """It reads its own words, which `unparsed_words` gives."""

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        return ["[OPTIONS]", "[SCRIPT [ARGUMENT...]]" if self.name == "sbatch" else "[ARGUMENT...]"]

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        ctx.meta["workbench.words"] = list(args)
        return super().parse_args(ctx, [])


def unparsed_words(context: typer.Context) -> list[str]:
    return list(context.meta["workbench.words"])


class LazyGroup(TyperGroup):
    def get_params(self, ctx: Any) -> list[Any]:
        return _leave_text_alone(super().get_params(ctx))

    def list_commands(self, ctx: Any) -> list[str]:
        return list(_MODULES)

    def get_command(self, ctx: Any, cmd_name: str) -> Any:
        if cmd_name in _WITH_HIDDEN and cmd_name not in self.commands:
            self.commands[cmd_name] = _load(cmd_name)
        return self.commands.get(cmd_name)

    def resolve_command(self, ctx: Any, args: list[str]) -> tuple[str | None, Any, list[str]]:
        if args[0] not in _WITH_HIDDEN and not ctx.resilient_parsing:
            from workbench.formats.text.located_values import suggest
            from workbench.formats.text.sanitize import quoted

            ctx.fail(f"There is no command {quoted(args[0])}. {suggest(args[0], _MODULES)}")
        if not ctx.resilient_parsing:
            self.commands[args[0]] = _load(args[0], args[1:])
        return super().resolve_command(ctx, args)

    def invoke(self, ctx: Any) -> Any:
        try:
            result = super().invoke(ctx)
            sys.stdout.flush()
        except BrokenPipeError:
            raise typer.Exit(BROKEN_PIPE) from None
        return result

    def format_help_text(self, ctx: Any, formatter: Any) -> None:
        _write_description(self, formatter)

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        """Only the first section is described, so that it is still on a small screen when the help ends."""
        sections = list(COMMANDS.items())
        described = len(sections) if ctx.meta.get(DESCRIBE_ALL) else 1
        width = max(len(name) for _, names in sections[:described] for name in names)
        for heading, names in sections[:described]:
            with formatter.section(heading):
                formatter.write_dl([(name.ljust(width), _load(name).get_short_help_str(100)) for name in names])
        if others := sections[described:]:
            with formatter.section("More commands, which --help-all describes"):
                formatter.write_dl([(heading, ", ".join(names)) for heading, names in others])


def _load(name: str, words: list[str] | None = None) -> Any:
    """A command is a function, or a `Typer` if it has commands of its own.

    A function may name its `command_class`, and leave it to `for_words` to declare the options that `words` need.
    """
    found = getattr(import_module(f"workbench.cli.commands.{_WITH_HIDDEN[name]}"), name.replace("-", "_"))
    if isinstance(found, typer.Typer):
        group = typer.main.get_group(found)
        group.name = name
        return group
    if hasattr(found, "for_words"):
        found = found.for_words(words)
    app = typer.Typer(add_completion=False, rich_markup_mode=None)
    app.command(name, cls=getattr(found, "command_class", Command))(found)
    return typer.main.get_command(app)


def _write_description(command: TyperCommand | TyperGroup, formatter: Any) -> None:
    text, _, examples = inspect.cleandoc(command.help or "").partition("Examples:\n")
    formatter.write_paragraph()
    with formatter.indentation():
        formatter.write_text(text.strip())
    if examples:
        formatter.write(f"\nExamples:\n{examples}\n")
