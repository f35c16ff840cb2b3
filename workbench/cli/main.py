"""The `workbench` command: its entry point, and the one place where errors become exit statuses."""

import contextlib
import gc
import io
import os
import sys
from typing import Annotated

import typer
from typer._click.exceptions import NoSuchOption, UsageError

from workbench.cli.registry import LazyGroup
from workbench.core.errors import InputError, WorkbenchError
from workbench.formats.plain import plain
from workbench.version import __version__

INTERRUPTED = 130

app = typer.Typer(
    cls=LazyGroup,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"workbench {__version__}")
        raise typer.Exit


@app.callback(invoke_without_command=True)
def workbench(
    context: typer.Context,
    cluster: Annotated[
        str | None,
        typer.Option(
            "-c",
            "--cluster",
            metavar="FILE",
            help="The cluster file. Default: $WORKBENCH_CLUSTER, then ~/.config/workbench/cluster.yaml, "
            "then this machine alone.",
        ),
    ] = None,
    read_only: Annotated[
        bool, typer.Option("--read-only", help="Open the live view with every action that changes something off.")
    ] = False,
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version and exit.")
    ] = False,
) -> None:
    """Run jobs on your lab's machines over SSH. Without a command, this opens the live view.

    Examples:
      workbench demo
      workbench init gpu1 gpu2
      workbench run -- python train.py
    """
    if context.invoked_subcommand is not None:
        if read_only:
            raise InputError("--read-only is for the live view. Give it with no command.")
        return
    if not (sys.stdin.isatty() and sys.stdout.isatty()):
        raise InputError("The live view needs a terminal. `workbench --help` lists the commands that do not.")
    from workbench.tui.app import run_tui

    run_tui(cluster, read_only=read_only)


def main() -> None:
    for name in ("stdin", "stdout", "stderr"):
        if getattr(sys, name) is None:  # Closed by the caller.
            setattr(sys, name, open(os.devnull, "r+"))  # noqa: SIM115
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    status = execute(sys.argv[1:])
    gc.freeze()  # Spares the collections that Python would run over every module on its way out.
    try:
        sys.stdout.flush()
    except OSError:  # Python would try again on its way out, and print the failure.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    sys.exit(status)


def execute(arguments: list[str]) -> int:
    """Run one command line and return its exit status."""
    program = "wb" if os.path.basename(sys.argv[0]) == "wb" else "workbench"
    try:
        status = typer.main.get_command(app).main(arguments, prog_name=program, standalone_mode=False)
        return status if isinstance(status, int) else 0
    except UsageError as error:
        return _fail(_describe_usage(error, program), 2)
    except WorkbenchError as error:
        return _fail(str(error), error.exit_status)
    except (KeyboardInterrupt, typer.Abort):
        return INTERRUPTED
    except OSError as error:
        return _fail(f"{error.filename}: {error.strerror}." if error.filename else f"{error.strerror or error}.", 1)
    except Exception as error:
        if os.environ.get("WORKBENCH_DEBUG"):
            raise
        return _fail(f"Unexpected {type(error).__name__}: {error}\nThis is a bug. WORKBENCH_DEBUG=1 shows where.", 1)


def _describe_usage(error: UsageError, program: str) -> str:
    if isinstance(error, NoSuchOption) and error.option_name in ("-c", "--cluster"):
        return f"{error.option_name} goes before the command, as in `{program} -c lab.yaml jobs`."
    return f"{error.format_message()}\nSee `{error.ctx.command_path if error.ctx else program} --help`."


def _fail(message: str, status: int) -> int:
    with contextlib.suppress(OSError):
        print("Error: " + "\n".join(map(plain, message.split("\n"))), file=sys.stderr)
    return status
