"""The options and arguments that several commands share, and how the shell completes them."""

import re
import sys
from typing import Annotated

import typer

from workbench.client.client import Client
from workbench.formats.cluster.outline import find_outline
from workbench.formats.text import hostnames
from workbench.formats.text.sanitize import quoted
from workbench.model.errors import InputError, WorkbenchError


def cluster_option(context: typer.Context) -> str | None:
    path: str | None = context.find_root().params.get("cluster")
    return path


def connect(context: typer.Context) -> Client:
    return context.find_root().with_resource(Client(cluster_option(context)))


def can_ask() -> bool:
    return sys.stdin.isatty() and sys.stderr.isatty()


def job_id(text: str) -> int:
    job, dot, _ = target(text).partition(".")
    if dot:
        raise InputError(f"{quoted(text)} is a task, and this takes a whole job. Give {job}.")
    return int(job)


def target(text: str) -> str:
    if not re.fullmatch(r"[0-9]{1,18}(\.[0-9]{1,18})?", text.strip()):
        raise InputError(f"{quoted(text)} is not a job id, such as 12. `workbench jobs` lists them.")
    return text.strip()


def host_names(patterns: list[str]) -> list[str]:
    return list(dict.fromkeys(name for pattern in patterns for name in hostnames.expand(pattern)))


def complete_jobs(context: typer.Context) -> list[str]:
    try:
        with Client(cluster_option(context), start=False) as client:
            return [str(job.id) for job in client.jobs()]
    except WorkbenchError:
        return []


def complete_services(context: typer.Context) -> list[str]:
    try:
        with Client(cluster_option(context), start=False) as client:
            return [service.id for service in client.services()]
    except WorkbenchError:
        return []


def complete_hosts(context: typer.Context) -> list[str]:
    try:
        return [host.name for host in find_outline(cluster_option(context)).hosts]
    except WorkbenchError:
        return []


Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
All = Annotated[bool, typer.Option("--all", "-a", help="List all that is kept, not only what is live or ended lately.")]
User = Annotated[list[str] | None, typer.Option("--user", "-u", metavar="USER", help="Only this user's. Repeatable.")]
Mine = Annotated[bool, typer.Option("--mine", help="Only your own.")]
State = Annotated[list[str] | None, typer.Option("--state", metavar="STATE", help="Only in this state. Repeatable.")]
Name = Annotated[str | None, typer.Option("--name", metavar="PATTERN", help="Only with this name, such as 'fit-*'.")]
OnHost = Annotated[
    list[str] | None,
    typer.Option("--host", metavar="HOST", help="Only on this host. Repeatable.", autocompletion=complete_hosts),
]
Follow = Annotated[bool, typer.Option("--follow", "-f", help="Go on printing as more arrives.")]
TakeOver = Annotated[
    bool, typer.Option("--take-over", help="Break the lock of another machine. Only if that machine is surely dead.")
]
Job = Annotated[str, typer.Argument(metavar="JOB", autocompletion=complete_jobs)]
Target = Annotated[str, typer.Argument(metavar="JOB[.INDEX]", autocompletion=complete_jobs)]
Targets = Annotated[list[str], typer.Argument(metavar="JOB[.INDEX]...", autocompletion=complete_jobs)]
Hosts = Annotated[list[str], typer.Argument(metavar="HOST...", autocompletion=complete_hosts)]
