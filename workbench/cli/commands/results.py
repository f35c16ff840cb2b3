"""The command that compares a job's tasks."""

import sys
from typing import Annotated

import typer

from workbench.cli import output
from workbench.cli.options import Job, Json, connect, job_id
from workbench.client.output.result_table import columns_of
from workbench.formats.text.spreadsheet import write_csv
from workbench.model.errors import InputError
from workbench.model.wording import counted
from workbench.protocol import views


def results(
    context: typer.Context,
    job: Job,
    sort: Annotated[
        str | None,
        typer.Option("--sort", metavar="KEY", help="By this metric or parameter. --sort=-KEY puts the highest first."),
    ] = None,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV.")] = False,
    as_json: Json = False,
) -> None:
    """List each task's parameters and the last values of its metrics.

    A task reports metrics by appending JSON objects, one a line, to the file $WORKBENCH_METRICS.

    Examples:
      workbench results 12 --sort loss
      workbench results 12 --sort=-accuracy --csv > results.csv
    """
    if as_csv and as_json:
        raise InputError("Give --csv or --json, not both.")
    rows = connect(context).results(job_id(job), sort=sort)
    columns = columns_of(rows)
    if as_json:
        output.report(rows, {}, as_json=True, if_empty="")
    elif as_csv:
        cells = ([row.index, row.task, row.state, *(_value(row, *each) for each in columns.values())] for row in rows)
        write_csv(sys.stdout, ["index", "task", "state", *columns], cells)
    else:
        shown = ([row.task, row.state, *(_shown(_value(row, *each)) for each in columns.values())] for row in rows)
        output.print_table([["TASK", "STATE", *columns], *shown])
        if not any(row.metrics or row.ignored_lines for row in rows):
            output.note("No task has reported a metric. To do so, it appends a JSON line to $WORKBENCH_METRICS.")
    if faulty := [row for row in rows if row.ignored_lines]:
        lines = counted(sum(row.ignored_lines for row in faulty), "line")
        output.note(
            f"Left out, as not one JSON object or over a limit: {lines} of metrics, as in task {faulty[0].task}."
        )


def _value(row: views.Result, kind: str, key: str) -> object:
    values = getattr(row, kind)
    return float("nan") if values.get(key, 0) is None else values.get(key)


def _shown(value: object) -> object:
    return f"{value:.6g}" if isinstance(value, float) else value
