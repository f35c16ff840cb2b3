"""The command that reports who used and holds what."""

from typing import Annotated

import typer

from workbench.cli.options import Json, connect
from workbench.cli.output import Columns, amount, note, percent, report, size
from workbench.formats.text.units import format_duration
from workbench.protocol import views


def _quotas(row: views.Usage) -> str | None:
    quotas = {"cpus": amount(row.max_cpus), "mem": size(row.max_mem_mb), "gpus": amount(row.max_gpus)}
    return ", ".join(f"{name} {quota}" for name, quota in quotas.items() if quota is not None) or None


FIGURES: Columns[views.Usage] = {
    "CPU-HOURS": lambda row: f"{row.cpu_hours:.2f}",
    "GPU-HOURS": lambda row: f"{row.gpu_hours:.2f}",
    "CPUS NOW": lambda row: amount(row.held.cpus),
    "MEM NOW": lambda row: size(row.held.mem_mb or None),
    "GPUS NOW": lambda row: amount(row.held.gpus),
    "SHARE": lambda row: f"{row.share:.0%}",
    "RECENT": lambda row: percent(row.recent_share),
    "WEIGHT": lambda row: amount(row.weight),
    "MAX": _quotas,
}


def usage(
    context: typer.Context,
    by: Annotated[str, typer.Option("--by", metavar="user|role", help="What a row is.")] = "user",
    since: Annotated[
        str | None, typer.Option("--since", metavar="TIME", help="Count from then, such as 7d, mon or 2030-01-31.")
    ] = None,
    until: Annotated[str | None, typer.Option("--until", metavar="TIME", help="Count up to then.")] = None,
    as_json: Json = False,
) -> None:
    """Report CPU- and GPU-hours, and what each user or role holds now.

    Examples:
      workbench usage --since 30d
      workbench usage --by role --since 2030-01-01 --until 2030-02-01 --json
    """
    by = by.lower()
    rows = connect(context).usage(by=by, since=since, until=until)
    name: Columns[views.Usage] = {by.upper(): lambda row: row.name}
    roles: Columns[views.Usage] = {"ROLES": lambda row: ",".join(row.roles)} if by == "user" else {}
    report(rows, {**name, **FIGURES, **roles}, as_json=as_json, if_empty="Nothing was used in that time.")
    if not as_json and rows and (half_life_s := rows[0].half_life_s):
        note(
            "SHARE is the part of the lab that is held now. RECENT is its mean over time, in which use counts half "
            f"after {format_duration(half_life_s)}. The lower their sum, the sooner a role's turn."
        )
