"""The commands that report who holds what, and what they really use."""

import os
import sys
from typing import Annotated

import typer

from workbench.cli.options import Json, Target, connect, target
from workbench.cli.output import Columns, amount, load, note, percent, print_json, report, size, when
from workbench.formats.text.units import format_duration
from workbench.model.errors import InputError
from workbench.protocol import views

BARS = "▁▂▃▄▅▆▇█"
MINUTES_A_BAR = 5
CSV_FIELDS = """name cpu_hours gpu_hours cpu_share gpu_share idle_cpu_hours idle_gpu_hours jobs mean_wait_s
    longest_wait_s share recent_share"""

Csv = Annotated[bool, typer.Option("--csv", help="Print CSV.")]


def _quotas(row: views.Usage) -> str | None:
    quotas = {"cpus": amount(row.max_cpus), "mem": size(row.max_mem_mb), "gpus": amount(row.max_gpus)}
    return ", ".join(f"{name} {quota}" for name, quota in quotas.items() if quota is not None) or None


def _duration(seconds: float | None) -> str | None:
    return None if seconds is None else format_duration(seconds)


OF_THE_PERIOD: Columns[views.Usage] = {
    "CPU-HOURS": lambda row: f"{row.cpu_hours:.2f}",
    "OF CPUS": lambda row: percent(row.cpu_share),
    "CPU-IDLE": lambda row: f"{row.idle_cpu_hours:.2f}",
    "GPU-HOURS": lambda row: f"{row.gpu_hours:.2f}",
    "OF GPUS": lambda row: percent(row.gpu_share),
    "GPU-IDLE": lambda row: f"{row.idle_gpu_hours:.2f}",
    "JOBS": lambda row: row.jobs,
    "WAIT": lambda row: _duration(row.mean_wait_s),
    "LONGEST": lambda row: _duration(row.longest_wait_s),
    "CPUS NOW": lambda row: amount(row.held.cpus),
    "MEM NOW": lambda row: size(row.held.mem_mb or None),
    "GPUS NOW": lambda row: amount(row.held.gpus),
}
OF_PEOPLE: Columns[views.Usage] = {
    "SHARE": lambda row: f"{row.share:.0%}",
    "RECENT": lambda row: percent(row.recent_share),
    "WEIGHT": lambda row: amount(row.weight),
    "MAX": _quotas,
}


def usage(
    context: typer.Context,
    by: Annotated[str, typer.Option("--by", metavar="user|role|host|gpu-model", help="What a row is.")] = "user",
    since: Annotated[
        str | None, typer.Option("--since", metavar="TIME", help="Count from then, such as 7d, mon or 2030-01-31.")
    ] = None,
    until: Annotated[str | None, typer.Option("--until", metavar="TIME", help="Count up to then.")] = None,
    as_csv: Csv = False,
    as_json: Json = False,
) -> None:
    """Report hours held and left idle, jobs and waits, and what each holds now.

    Examples:
      workbench usage --since 30d
      workbench usage --by role --since 2030-01-01 --until 2030-02-01 --csv
    """
    _check_one_format(as_csv, as_json)
    by = by.strip().lower().replace("_", "-")
    rows = connect(context).usage(by=by, since=since, until=until)
    if as_csv:
        _print_csv(rows, CSV_FIELDS.split())
        return
    columns = {by.upper(): lambda row: row.name, **OF_THE_PERIOD, **(OF_PEOPLE if by in ("user", "role") else {})}
    if by == "user":
        columns["ROLES"] = lambda row: ",".join(row.roles)
    if not any(row.gpu_hours or row.gpu_share is not None for row in rows):
        del columns["OF GPUS"], columns["GPU-IDLE"]
    report(rows, columns, as_json=as_json, if_empty="Nothing was used in that time.")
    if not as_json and rows and (half_life_s := rows[0].half_life_s):
        note(
            "SHARE is the part of the lab that is held now. RECENT is its mean over time, in which use counts half "
            f"after {format_duration(half_life_s)}. The lower their sum, the sooner a role's turn."
        )


def _check_one_format(as_csv: bool, as_json: bool) -> None:
    if as_csv and as_json:
        raise InputError("Give --csv or --json, not both.")


def _print_csv(rows: list[views.Usage] | list[views.Sample], fields: list[str]) -> None:
    from workbench.formats.text.spreadsheet import write_csv

    write_csv(sys.stdout, fields, ([getattr(row, name) for name in fields] for row in rows))


def _last_hour(gpu: views.Gpu) -> str | None:
    loads, bars = gpu.load_history, ""
    for first in range(0, len(loads), MINUTES_A_BAR):
        known = [each for each in loads[first : first + MINUTES_A_BAR] if each is not None]
        bars += BARS[min(len(BARS) - 1, -(-sum(known) * (len(BARS) - 1) // (100 * len(known))))] if known else " "
    return bars if bars.strip() else None


def _holders(gpu: views.Gpu) -> str:
    booking = [f"{gpu.reserved_by} (reservation {gpu.reservation})"] if gpu.reservation else []
    holders = [*(f"{holder.user} (job {holder.job})" for holder in gpu.holders), *booking]
    return ", ".join(holders) or ("free" if gpu.state == "free" else "-")


def _remark(gpu: views.Gpu) -> str:
    if gpu.state == "outside":
        return f"used outside Workbench by {', '.join(map(str, gpu.outside))}"
    return {"unknown": "state unknown", "mig": "split by MIG"}.get(gpu.state, "held but idle" * gpu.is_wasted)


GPU_COLUMNS: Columns[views.Gpu] = {
    "HOST": lambda gpu: gpu.host,
    "GPU": lambda gpu: str(gpu.index),
    "MODEL": lambda gpu: gpu.model,
    "LAST HOUR": _last_hour,
    "LOAD": lambda gpu: load(gpu.utilisation),
    "MEMORY": lambda gpu: f"{size(gpu.used_mem_mb) or '?'}/{size(gpu.mem_mb) or '?'}",
    "IDLE": lambda gpu: _duration(gpu.idle_s or None),
    "HELD BY": _holders,
    "UNTIL": lambda gpu: when(gpu.until),
    "NOTE": _remark,
}
SAMPLE_COLUMNS: Columns[views.Sample] = {
    "AT": lambda sample: when(sample.at),
    "CPUS": lambda sample: amount(sample.cpus),
    "MEM": lambda sample: size(sample.mem_mb),
    "GPU LOAD": lambda sample: load(sample.gpu_utilisation),
    "GPU MEM": lambda sample: size(sample.gpu_mem_mb),
}


def gpus(context: typer.Context, as_json: Json = False) -> None:
    """List every GPU: who holds it, its load, and how long it has been idle."""
    report(connect(context).gpus(), GPU_COLUMNS, as_json=as_json, if_empty="No host has a GPU.")


CONCERN_COLUMNS: Columns[views.Concern] = {
    "LEVEL": lambda concern: concern.level,
    "KIND": lambda concern: concern.kind,
    "ABOUT": lambda concern: concern.subject,
    "USER": lambda concern: concern.user,
    "SINCE": lambda concern: when(concern.since),
    "WHAT": lambda concern: concern.message,
}


def attention(context: typer.Context, as_json: Json = False) -> None:
    """List what an operator should look at: sick hosts, idle holders, bookings at risk, long waits."""
    report(connect(context).attention(), CONCERN_COLUMNS, as_json=as_json, if_empty="Nothing needs attention.")


def samples(context: typer.Context, job: Target, as_csv: Csv = False, as_json: Json = False) -> None:
    """List a task's use of CPUs, memory and GPUs over its run.

    Examples:
      workbench samples 12
      workbench samples 13.7 --csv
    """
    _check_one_format(as_csv, as_json)
    rows = connect(context).samples(target(job))
    if as_csv:
        _print_csv(rows, list(views.Sample.__struct_fields__))
    else:
        empty = "It has no samples: they begin a few seconds into a run. `workbench show` has its totals."
        report(rows, SAMPLE_COLUMNS, as_json=as_json, if_empty=empty)


def metrics(
    context: typer.Context,
    file: Annotated[
        str | None, typer.Option("--output", "-o", metavar="FILE", help="Replace this file, in one step.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Print the lab's figures in Prometheus's text format.

    Examples:
      workbench metrics -o /var/lib/prometheus/node-exporter/workbench.prom
    """
    if as_json and file is not None:
        raise InputError("Give --output or --json, not both.")
    text = connect(context).metrics()
    if as_json:
        from prometheus_client.parser import text_string_to_metric_families

        found = (each for family in text_string_to_metric_families(text) for each in family.samples)
        print_json([{"name": each.name, "labels": each.labels, "value": each.value} for each in found])
    elif file is None:
        sys.stdout.buffer.write(text.encode())
    else:
        _replace(os.path.expanduser(file), text)


def _replace(path: str, text: str) -> None:
    """The collector reads only names that end in .prom, so it never sees half a file."""
    if os.path.exists(path) and not os.path.isfile(path):
        raise InputError(f"{path} is not a regular file. Name one, or leave --output out.")
    draft = f"{path}.{os.getpid()}.tmp"
    try:
        with open(draft, "w", encoding="utf-8") as stream:
            stream.write(text)
        os.replace(draft, path)
    except OSError as error:
        if os.path.lexists(draft):
            os.unlink(draft)
        raise InputError(f"{path} cannot be written: {error.strerror}.") from None
