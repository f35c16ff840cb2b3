"""The `workbench` command: its entry point, and the one place where errors become exit statuses."""

import atexit
import contextlib
import gc
import io
import os
import signal
import sys
from collections.abc import Iterator
from typing import Annotated

import typer

from workbench.cli.registry import DESCRIBE_ALL, LazyGroup, unknown_flag
from workbench.formats.text.sanitize import plain
from workbench.model.errors import InputError, WorkbenchError
from workbench.version import __version__

INTERRUPTED = 130
_CONNECT = "WORKBENCH_CONNECT"
_NEVER_REMOTE = ("init", "serve", "demo", "simulate", "bridge")
_BEFORE_THE_COMMAND = {"-c": "lab.yaml", "--cluster": "lab.yaml", "--connect": "ada@head"}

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


def _print_all_help(context: typer.Context, wanted: bool) -> None:
    if wanted and not context.resilient_parsing:
        context.meta[DESCRIBE_ALL] = True
        print(context.get_help())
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
    connect: Annotated[
        str | None,
        typer.Option(
            "--connect",
            metavar="[USER@]HOST[:PORT]",
            help="Use the controller on that machine, through ssh. -c then names a file there. "
            "Default: $WORKBENCH_CONNECT.",
        ),
    ] = None,
    remote_program: Annotated[
        str | None, typer.Option("--remote-program", metavar="COMMAND", help="How to run workbench on that machine.")
    ] = None,
    ssh_options: Annotated[
        str | None, typer.Option("--ssh-options", metavar="WORDS", help="More options for that ssh, as in '-J gate'.")
    ] = None,
    read_only: Annotated[
        bool, typer.Option("--read-only", help="Open the live view with every action that changes something off.")
    ] = False,
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version and exit.")
    ] = False,
    help_all: Annotated[
        bool, typer.Option("--help-all", callback=_print_all_help, is_eager=True, help="Describe every command.")
    ] = False,
) -> None:
    """Run jobs on your lab's machines over SSH. Without a command, this opens the live view.

    Examples:
      workbench demo
      workbench init gpu1 gpu2
      workbench run -- python train.py
    """
    if not gc.isenabled():
        gc.freeze()
        gc.enable()
    if context.invoked_subcommand in _NEVER_REMOTE:
        if connect or (connect is None and context.invoked_subcommand == "init" and os.environ.get(_CONNECT)):
            raise InputError(
                f"`{context.invoked_subcommand}` works on this machine alone. Run it on the other one, "
                f"or here without --connect and ${_CONNECT}."
            )
        connect = ""
    settings = {_CONNECT: connect, "WORKBENCH_REMOTE_PROGRAM": remote_program, "WORKBENCH_SSH_OPTIONS": ssh_options}
    for name, value in settings.items():
        if value is not None:
            context.with_resource(_variable(name, value))
    if context.invoked_subcommand is not None:
        if read_only:
            raise InputError("--read-only is for the live view. Give it with no command.")
        return
    if not (sys.stdin.isatty() and sys.stdout.isatty()):
        raise InputError("The live view needs a terminal. `workbench --help` lists the commands that do not.")
    from workbench.tui.app import run_tui

    run_tui(cluster, read_only=read_only)


@contextlib.contextmanager
def _variable(name: str, value: str) -> Iterator[None]:
    """Every client that this command makes must see it, and so must the commands that the live view starts."""
    before = os.environ.get(name)
    os.environ[name] = value
    try:
        yield
    finally:
        if before is None:
            del os.environ[name]
        else:
            os.environ[name] = before


def main() -> None:
    for name in ("stdin", "stdout", "stderr"):
        if getattr(sys, name) is None:  # Closed by the caller.
            setattr(sys, name, open(os.devnull, "r+"))  # noqa: SIM115
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    _clean_up_on_signals()
    status = execute(sys.argv[1:])
    gc.freeze()  # Spares the collections that Python would run over every module on its way out.
    try:
        sys.stdout.flush()
    except OSError:  # Python would try again on its way out, and print the failure.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    sys.exit(status)


def _clean_up_on_signals() -> None:
    """SIGTERM and SIGHUP unwind a command as Ctrl-C does. Then it dies of them, which is what its caller expects."""
    received: list[int] = []

    def unwind(number: int, _frame: object) -> None:
        received.append(number)
        signal.signal(signal.SIGHUP, signal.SIG_IGN)  # A closing terminal sends it twice.
        raise KeyboardInterrupt

    @atexit.register
    def die() -> None:
        for number in received[:1]:
            signal.signal(number, signal.SIG_DFL)
            signal.raise_signal(number)

    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) == signal.SIG_DFL:  # As opposed to under nohup.
            signal.signal(number, unwind)


def execute(arguments: list[str]) -> int:
    """Run one command line and return its exit status."""
    program = "wb" if os.path.basename(sys.argv[0]) == "wb" else "workbench"
    try:
        status = typer.main.get_command(app).main(arguments, prog_name=program, standalone_mode=False)
        return status if isinstance(status, int) else 0
    except typer.TyperException as error:
        return _fail(_describe_usage(error, program), 2)
    except WorkbenchError as error:
        return _fail(str(error), error.exit_status)
    except (KeyboardInterrupt, typer.Abort):
        return INTERRUPTED
    except OSError as error:
        if isinstance(error, FileNotFoundError) and not error.filename and not _has_folder():
            return _fail("The current folder has been deleted. `cd` to one that exists.", 1)
        return _fail(f"{error.filename}: {error.strerror}." if error.filename else f"{error.strerror or error}.", 1)
    except Exception as error:
        if os.environ.get("WORKBENCH_DEBUG"):
            raise
        return _fail(f"Unexpected {type(error).__name__}: {error}\nThis is a bug. WORKBENCH_DEBUG=1 shows where.", 1)


def _has_folder() -> bool:
    try:
        return bool(os.getcwd())
    except FileNotFoundError:
        return False


def _describe_usage(error: typer.TyperException, program: str) -> str:
    if (flag := unknown_flag(error)) in _BEFORE_THE_COMMAND:
        example = f"{flag.replace('--cluster', '-c')} {_BEFORE_THE_COMMAND[flag]}"
        return f"{flag} goes before the command, as in `{program} {example} jobs`."
    context = getattr(error, "ctx", None)
    return f"{error.format_message()}\nSee `{context.command_path if context else program} --help`."


def _fail(message: str, status: int) -> int:
    with contextlib.suppress(OSError):
        print("Error: " + "\n".join(map(plain, message.split("\n"))), file=sys.stderr)
    return status
