"""The commands that copy a lab into a folder and bring it back."""

import shlex
from typing import Annotated

import typer

from workbench.cli import output
from workbench.cli.options import Json, cluster_option, connect
from workbench.client.client import Client
from workbench.model.wording import counted

Folder = Annotated[str, typer.Argument(metavar="DIR")]


def backup(context: typer.Context, folder: Folder, as_json: Json = False) -> None:
    """Copy the lab into a folder, while it runs.

    The folder is private: it holds the controller's SSH keys. Using it again copies only the staged files that are new.

    Examples:
      workbench backup /mnt/backups/lab
    """
    made = connect(context).backup(folder)
    if as_json:
        output.print_json(made)
    size = output.size(-(-made.size_bytes // 2**20))
    output.note(
        f"Backed up {made.cluster} to {made.folder} ({size}): the store, staged files" + ", and" * bool(made.files)
    )
    for line in [*(f"  {path}" for path in made.files), *made.notes]:
        output.note(line)


def restore(
    context: typer.Context,
    folder: Folder,
    force: Annotated[bool, typer.Option("--force", help="Set aside a store that is there.")] = False,
    stop_forgotten: Annotated[
        bool, typer.Option("--stop-forgotten", help="Stop the tasks that began after the backup.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Bring a lab back from a backup, on this machine or a new one.

    Running tasks are adopted. Waiting jobs are held, since they may have run after the backup.
    """
    done = Client.restore(folder, cluster=cluster_option(context), force=force, stop_forgotten=stop_forgotten)
    if as_json:
        output.print_json(done)
    output.note(f"Restored {done.cluster} as it was at {output.when(done.made_at)}.")
    for line in [*(f"Wrote {path}" for path in done.files), *done.notes]:
        output.note(line)
    if done.held:
        ids = " ".join(map(str, done.held[:50])) + " ..." * (len(done.held) > 50)
        output.note(f"Held {counted(len(done.held), 'job')} that may have run since. Release or cancel each: {ids}")
    if done.needs_key:
        output.note("Jobs that were waiting will be held, since they may have run. Release or cancel each.")
        raise typer.Exit(1)
    if done.cluster_file is not None:
        output.note(f"`workbench -c {shlex.quote(done.cluster_file)} hosts` shows which hosts are back.")
