"""The commands that show, try and apply the admission policy."""

import os
import shlex
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from workbench.cli import output
from workbench.cli.options import Json, can_ask, connect
from workbench.cli.registry import Command
from workbench.client.client import Client
from workbench.formats.text.lua import read_script
from workbench.formats.text.sanitize import plain, quoted
from workbench.model.errors import InputError, Refused, WorkbenchError
from workbench.protocol import views

policy = typer.Typer(help="Show, try and apply the Lua admission policy.", add_completion=False, rich_markup_mode=None)

File = Annotated[str | None, typer.Argument(metavar="[FILE]", show_default=False)]

TEMPLATE = """\
function slurm_job_submit(job_desc, part_list, submit_uid)
  return slurm.SUCCESS
end

function slurm_job_modify(job_desc, job_rec, part_list, modify_uid)
  return slurm.SUCCESS
end
"""


@policy.command(cls=Command)
def show(
    context: typer.Context,
    version: Annotated[int | None, typer.Option("--version", metavar="N", help="Print this earlier version.")] = None,
    log: Annotated[bool, typer.Option("--log", help="Print what the policy has logged instead.")] = False,
    as_json: Json = False,
) -> None:
    """Print the policy in force."""
    found = connect(context).policy_show(version=version)
    if found.warning:
        output.note(f"Warning: {found.warning}")
    if as_json:
        output.print_json(found)
    elif log and not found.log:
        output.note("The policy has logged nothing since the controller started, or only admins may see it.")
    elif log:
        output.print_table([output.when(line.at), line.level, line.message] for line in found.log)
    elif found.text is not None:
        output.note(f"Version {found.version}, applied at {output.when(found.applied_at)}.")
        for line in found.text.removesuffix("\n").split("\n"):
            print("\t".join(map(plain, line.split("\t"))))
    elif not found.warning:
        output.note("No policy is in force. Write one with `workbench policy edit`.")


@policy.command(cls=Command)
def check(context: typer.Context, file: File = None, as_json: Json = False) -> None:
    """Check that a script loads and has both hooks.

    Without a file, this checks the cluster's own. The exit status is 1 if it is broken.
    """
    found = connect(context).policy_check(file)
    if as_json:
        output.print_json(found)
    if not found.ok:
        raise Refused(found.error)
    if not as_json:
        print(f"{plain(file or 'The policy')} loads and has both hooks.")


@policy.command(cls=Command)
def test(
    context: typer.Context,
    file: File = None,
    limit: Annotated[int, typer.Option("--limit", "-n", metavar="N", min=1, help="How far to look back.")] = 100,
    as_json: Json = False,
) -> None:
    """List what a script would refuse or change among recent submissions.

    They are replayed as they were first made, and nothing changes. The exit status is 1 if the script does not load.

    Examples:
      workbench policy test new.lua -n 500
    """
    trial = connect(context).policy_test(file, limit=limit)
    if as_json:
        output.print_json(trial)
    if not trial.check.ok:
        raise Refused(trial.check.error)
    if not as_json:
        _print_trial(trial.results)


def _print_trial(results: list[views.PolicyResult]) -> None:
    rows = [
        [each.job, each.name, each.user, "accepted" if each.was_accepted else "refused", _verdict(each), _details(each)]
        for each in reversed(results)
        if each.changes or each.messages or each.differs or not each.accepted
    ]
    if rows:
        output.print_table([["JOB", "NAME", "USER", "WAS", "WOULD BE", "DETAILS"], *rows])
    verdicts = list(map(_verdict, results))
    counts = ", ".join(f"{verdicts.count(verdict)} {verdict}" for verdict in ("refused", "changed", "accepted"))
    print(f"{len(results)} replayed: {counts} as asked." if results else "There are no submissions to replay yet.")


def _verdict(result: views.PolicyResult) -> str:
    return "refused" if not result.accepted else "changed" if result.changes else "accepted"


def _details(result: views.PolicyResult) -> str:
    changes = (f"{change.field}: {change.before} -> {change.after}" for change in result.changes)
    return "; ".join([*changes, *result.messages, *filter(None, [result.error])])


@policy.command(cls=Command)
def apply(
    context: typer.Context,
    file: File = None,
    version: Annotated[int | None, typer.Option("--version", metavar="N", help="Go back to this version.")] = None,
    as_json: Json = False,
) -> None:
    """Put a script in force, without a restart.

    A script that does not load changes nothing. If the cluster file names a policy, that file is replaced.

    Examples:
      workbench policy apply new.lua
      workbench policy apply --version 3
    """
    _print_applied(connect(context).policy_apply(file, version=version), as_json)


@policy.command(cls=Command)
def edit(context: typer.Context) -> None:
    """Edit the policy in $VISUAL or $EDITOR, and apply it."""
    client = connect(context)
    before = client.policy_show()
    text = before.text or TEMPLATE
    if before.warning:
        output.note(before.warning)
        if before.path and client._connection.tunnel is None:
            with suppress(InputError):  # It is missing, or the lab's owner alone may read it.
                text = read_script(before.path)
    handle, draft = tempfile.mkstemp(prefix="policy-draft-", suffix=".lua")
    with open(handle, "w", encoding="utf-8") as file:
        file.write(text)
    try:
        _edit_and_apply(client, draft, text, before)
    except (WorkbenchError, KeyboardInterrupt, typer.Abort):
        if os.path.exists(draft) and Path(draft).read_bytes() != text.encode():
            output.note(f"Your edit is kept. Apply it with `workbench policy apply {shlex.quote(draft)}`.")
        else:
            Path(draft).unlink(missing_ok=True)
        raise
    os.unlink(draft)


def _edit_and_apply(client: Client, draft: str, original: str, before: views.Policy) -> None:
    editor = os.environ.get("VISUAL") or os.environ.get("EDITOR") or "vi"
    while True:
        if status := subprocess.run(["/bin/sh", "-c", f'{editor} "$1"', "sh", draft]).returncode:
            raise InputError(f"The editor {quoted(editor)} ended with status {status}. $EDITOR chooses another.")
        if (text := read_script(draft)) == original:
            output.note("Nothing was changed.")
            return
        if (found := client.policy_check(text=text)).ok or not can_ask():
            break
        output.note(found.error or "")
        if not typer.confirm("Edit it again?", default=True, err=True):
            break
    if client.policy_show().version != before.version:
        raise Refused("The policy changed while you were editing, so nothing was applied.")
    _print_applied(client.policy_apply(text=text), as_json=False)


@policy.command(cls=Command)
def history(context: typer.Context, as_json: Json = False) -> None:
    """List the versions that are kept."""
    columns: output.Columns[views.PolicyVersion] = {
        "VERSION": lambda each: each.version,
        "APPLIED": lambda each: output.when(each.applied_at),
        "BY": lambda each: each.user or "a change of the file",
    }
    output.report(connect(context).policy_history(), columns, as_json=as_json, if_empty="There has been no policy.")


@policy.command(cls=Command)
def rollback(context: typer.Context, as_json: Json = False) -> None:
    """Apply the version before the one in force."""
    _print_applied(connect(context).policy_rollback(), as_json)


@policy.command(cls=Command)
def remove(context: typer.Context, as_json: Json = False) -> None:
    """Stop using a policy that the cluster file does not name."""
    _print_applied(connect(context).policy_remove(), as_json)


def _print_applied(found: views.Policy, as_json: bool) -> None:
    if as_json:
        output.print_json(found)
    else:
        print(f"Version {found.version} of the policy is in force." if found.version else "No policy is in force.")
