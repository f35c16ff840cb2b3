"""The flags and the `-- COMMAND` that `submit` and `run` share. The flags come from the table of job fields."""

import inspect
import keyword
import os
from collections.abc import Callable, Mapping, Sequence
from functools import partial, wraps
from typing import Annotated, Any, TypeVar, cast

import typer

from workbench.cli.options import complete_hosts, complete_jobs
from workbench.cli.registry import Command, unknown_flag
from workbench.formats.job.options import CHANGE_OPTIONS, OPTIONS, RESERVATION_OPTIONS, SHELL_OPTIONS, JobOption
from workbench.formats.slurm.script import is_batch_script
from workbench.formats.text.sanitize import quoted
from workbench.model.errors import InputError

F = TypeVar("F", bound=Callable[..., None])

_WORDS = "workbench.words"
_TYPES = {"value": str | None, "list": list[str] | None, "switch": bool | None}
_COMPLETERS = {"host": complete_hosts, "after": complete_jobs}
_HINT = "To run a command, put -- before it, as in `-- python train.py`."

JobFile = Annotated[list[str] | None, typer.Argument(metavar="JOB.yaml")]


class WordsCommand(Command):
    """Sets aside the words after `--` before parsing, which would mix them with the other arguments."""

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        return ["[OPTIONS]", "[JOB.yaml]", "[-- COMMAND...]"]

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        if "--" in args:
            cut = args.index("--")
            args, ctx.meta[_WORDS] = args[:cut], args[cut + 1 :]
        try:
            return super().parse_args(ctx, args)
        except typer.TyperException as error:
            if _WORDS in ctx.meta or unknown_flag(error) in (None, "--cluster"):
                raise
            hint = "If it is your program's, put -- before the program's name."
            context: typer.Context = ctx
            context.fail(f"{error.format_message()}\n{hint}")


class ShellCommand(WordsCommand):
    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        return ["[OPTIONS]", "[-- COMMAND...]"]


def takes_shell_flags(function: F) -> F:
    vars(function).update(command_class=ShellCommand)
    return with_options(function, SHELL_OPTIONS)


def takes_job_flags(function: F) -> F:
    """Replace a command's `**flags` by an option for each job field."""
    vars(function).update(command_class=WordsCommand)
    return with_options(function, OPTIONS)


def takes_reservation_flags(function: F) -> F:
    return with_options(function, RESERVATION_OPTIONS)


def takes_change_flags(function: F) -> F:
    return with_options(function, CHANGE_OPTIONS)


def with_options(function: F, fields: tuple[JobOption, ...]) -> F:
    vars(function).update(for_words=partial(_for_words, function, fields))
    return function


def _for_words(
    function: Callable[..., None], fields: tuple[JobOption, ...], words: Sequence[str] | None
) -> Callable[..., None]:
    """The command as Typer sees it. Declaring every option would take a tenth of `submit`."""

    @wraps(function)
    def command(**given: Any) -> None:
        function(**dict.fromkeys(map(_keyword, fields)) | given)

    if words and "--" in words and issubclass(getattr(function, "command_class", Command), WordsCommand):
        words = words[: words.index("--")]
    own = [each for each in inspect.signature(function).parameters.values() if each.kind is not each.VAR_KEYWORD]
    switches = {f"--{each.name.removeprefix('as_').replace('_', '-')}" for each in own if each.default is False}
    needed = fields if words is None else _needed(fields, [word for word in words if word not in switches])
    parameters = [*own, *map(_parameter, needed)]
    command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    vars(command).update(__signature__=inspect.Signature(parameters))
    return command


def _needed(fields: tuple[JobOption, ...], words: Sequence[str]) -> Sequence[JobOption]:
    """Those that the words name. Any other flag needs them all, for the help or for a suggestion."""
    typed = {word.partition("=")[0] for word in words if word.startswith("-")}
    named = [field for field in fields if not typed.isdisjoint(_flags(field))]
    return fields if typed.difference(*map(_flags, named)) else named


def _flags(field: JobOption) -> list[str]:
    return [f"--{name.replace('_', '-')}" for name in (field.name, *field.aliases) if not name.endswith("_")]


def _keyword(field: JobOption) -> str:
    return field.name + "_" * keyword.iskeyword(field.name)


def _parameter(field: JobOption) -> inspect.Parameter:
    option = typer.Option(
        *_flags(field),
        metavar=field.metavar or None,
        help=field.help + " Repeatable." * (field.kind == "list"),
        rich_help_panel=field.section,
        autocompletion=_COMPLETERS.get(field.name),
    )
    annotation = cast(Any, Annotated)[_TYPES[field.kind], option]
    return inspect.Parameter(_keyword(field), inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)


def job_arguments(context: typer.Context, files: list[str] | None, flags: Mapping[str, object]) -> dict[str, Any]:
    """The keywords for `Client.submit`."""
    words = given_words(context)
    if not files and not words:
        raise InputError("There is nothing to run. Give a job file, or a command after --, as in `-- python train.py`.")
    if files and is_batch_script(files[0]):
        return {"command": [*files[1:], *(words or ())], "file": files[0], **given_flags(flags)}
    if files and len(files) > 1:
        raise InputError(f"Expected one job file, not {quoted(' '.join(files))}. {_HINT}")
    if files and not files[0].lower().endswith((".yaml", ".yml", ".json")) and _looks_like_program(files[0]):
        raise InputError(f"{quoted(files[0])} is not a job file. {_HINT}")
    return {"command": words, "file": files[0] if files else None, **given_flags(flags)}


def given_words(context: typer.Context) -> list[str] | None:
    return context.meta.get(_WORDS) or None


def given_flags(flags: Mapping[str, object]) -> dict[str, Any]:
    """Under the flags' own names, so that errors name what was typed."""
    return {name.removesuffix("_"): value for name, value in flags.items() if value is not False}


def _looks_like_program(path: str) -> bool:
    return not os.path.exists(path) or path.endswith((".py", ".sh")) or os.access(path, os.X_OK)
