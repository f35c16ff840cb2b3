"""The commands that describe a cluster and check it."""

import shlex
from typing import Annotated

import typer

from workbench.cli import output
from workbench.cli.commands.controller import print_status
from workbench.cli.options import Json, can_ask, cluster_option, complete_hosts, connect, host_names
from workbench.client.client import Approval, Client
from workbench.formats.cluster.file import load_cluster
from workbench.formats.locations import cluster_path
from workbench.formats.text.sanitize import plain
from workbench.protocol import views

AcceptKeys = Annotated[
    bool, typer.Option("--accept-host-keys", "--yes", "-y", help="Trust unknown host keys. A changed key is refused.")
]


def init(
    context: typer.Context,
    hosts: Annotated[list[str], typer.Argument(metavar="[USER@]HOST[:PORT]...")],
    name: Annotated[str | None, typer.Option("--name", metavar="NAME", help="What to call the cluster.")] = None,
    user: Annotated[str | None, typer.Option("--user", metavar="USER", help="Log in as this user.")] = None,
    port: Annotated[str | None, typer.Option("--port", metavar="PORT", help="The hosts' SSH port.")] = None,
    identity_file: Annotated[
        str | None, typer.Option("--identity-file", "-i", metavar="FILE", help="The private key to log in with.")
    ] = None,
    known_hosts: Annotated[
        str | None, typer.Option("--known-hosts", metavar="FILE", help="Where host keys are kept.")
    ] = None,
    ssh_config: Annotated[
        str | None, typer.Option("--ssh-config", metavar="FILE", help="Read this in place of ~/.ssh/config.")
    ] = None,
    group: Annotated[
        str | None, typer.Option("--group", metavar="GROUP", help="Share the lab with this Unix group, within limits.")
    ] = None,
    run_as: Annotated[
        str | None,
        typer.Option("--run-as", metavar="submitter|controller", help="Whose account runs a member's work."),
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Replace the cluster file if there is one.")] = False,
    accept_host_keys: AcceptKeys = False,
    as_json: Json = False,
) -> None:
    """Write a cluster file for these hosts, and check them.

    Name hosts as you would to ssh. Each needs only sshd and python3.

    Examples:
      workbench init gpu1 gpu2
      workbench -c lab.yaml init 'gpu[1-4]' ada@big.example.org:2222
    """
    given = cluster_option(context)
    findings = Client.init(
        *hosts,
        cluster=given,
        force=force,
        accept_host_keys=_approval(accept_host_keys),
        name=name,
        user=user,
        port=port,
        identity_file=identity_file,
        known_hosts=known_hosts,
        ssh_config=ssh_config,
        group=group,
        run_as=run_as,
    )
    healthy = print_findings(findings, as_json)
    cluster = load_cluster(cluster_path(given))
    disk = "the hosts share this disk" if cluster.shared_disk else "jobs will carry their files to the hosts"
    output.note(f"Wrote {cluster.path}; {disk}.")
    program = "workbench" + (f" -c {shlex.quote(given)}" if given else "")
    if not healthy:
        output.note(f"Mend the errors above, then run `{program} doctor`.")
        raise typer.Exit(1)
    output.note(f"Next: `{program} run -- hostname` runs a job, and `{program}` shows the cluster live.")


def doctor(
    context: typer.Context,
    hosts: Annotated[list[str] | None, typer.Argument(metavar="[HOST]...", autocompletion=complete_hosts)] = None,
    accept_host_keys: AcceptKeys = False,
    as_json: Json = False,
) -> None:
    """Check every host, and approve new host keys."""
    findings = connect(context).doctor(hosts=host_names(hosts or []), accept_host_keys=_approval(accept_host_keys))
    if not print_findings(findings, as_json):
        raise typer.Exit(1)


def reload(context: typer.Context, as_json: Json = False) -> None:
    """Reread the cluster file.

    A file with a mistake changes nothing.
    """
    print_status(connect(context).reload(), as_json)


def _approval(accept_all: bool) -> Approval:
    def approve(key: views.HostKey) -> bool:
        shown = plain(f"{key.host} shows an unknown {key.key_type} key, {key.fingerprint}.")
        if accept_all:
            output.note(f"{shown} Trusting it.")
            return True
        return can_ask() and typer.confirm(f"{shown}\nTrust it?", err=True)

    return approve


def print_findings(findings: list[views.Finding], as_json: bool) -> bool:
    """Return whether none is an error."""
    if as_json:
        output.print_json(findings)
    else:
        output.print_table([finding.level, finding.host or "cluster", finding.message] for finding in findings)
    keys = [finding.unknown_key for finding in findings if finding.unknown_key is not None]
    for key in keys:
        output.note(f"Not trusted: the {key.key_type} key of {key.host}, {key.fingerprint}.")
    if keys:
        output.note("If the keys are right, approve them with `doctor` on a terminal, or `doctor --accept-host-keys`.")
    return not keys and all(finding.level != "error" for finding in findings)
