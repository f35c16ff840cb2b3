"""The command that replays a trace on a virtual clock."""

import csv
import shutil
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Annotated

import msgspec
import typer

from workbench.cli.options import Json, cluster_option, connect
from workbench.cli.output import amount, note, print_fields, print_json, print_table
from workbench.client.output.status_line import StatusLine
from workbench.formats.text.sanitize import plain, quoted
from workbench.formats.text.units import format_duration
from workbench.model.errors import InputError
from workbench.model.wording import counted
from workbench.simulator import charts
from workbench.simulator.engine import Progress
from workbench.simulator.history import History
from workbench.simulator.results import Outcome, Result, Summary
from workbench.simulator.scenario import Scenario

TIMELINE_LEASES = 40
REJECTIONS_SHOWN = 5
PROGRESS_LEASES = 200
"""Shorter traces are over before a bar could be read."""

_FIGURES: dict[str, Callable[[Summary], object]] = {
    "Done": lambda summary: f"{summary.done:,}",
    "Rejected": lambda summary: f"{summary.rejected:,}",
    "Skipped": lambda summary: f"{summary.skipped:,}" if summary.skipped else None,
    "Mean wait": lambda summary: None if summary.mean_wait_s is None else f"{summary.mean_wait_s:.1f} s",
    "Longest wait": lambda summary: None if summary.max_wait_s is None else format_duration(summary.max_wait_s),
    "Mean bounded slowdown": lambda summary: summary.mean_bounded_slowdown and f"{summary.mean_bounded_slowdown:.2f}",
    "Utilisation": lambda summary: f"{summary.utilisation:.1%}",
    "With overheads": lambda summary: f"{summary.occupancy:.1%}",
    "Preemptions": lambda summary: f"{summary.preemptions:,}",
    "Length": lambda summary: format_duration(summary.end - summary.start),
}


def simulate(
    context: typer.Context,
    trace: Annotated[str | None, typer.Argument(metavar="[TRACE]")] = None,
    history: Annotated[
        str | None,
        typer.Option("--history", metavar="PERIOD", help="Replay this lab's own past instead, such as its last 30d."),
    ] = None,
    site: Annotated[
        str | None,
        typer.Option(
            "--site", metavar="COUNTxCPUS[xMEM[xGPUS]]", help="The hosts. Default: the trace's, else the cluster's."
        ),
    ] = None,
    config: Annotated[str | None, typer.Option("--config", metavar="FILE", help="A Haizea INI file.")] = None,
    changes: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="A `scheduling` key of the cluster file. May be repeated."),
    ] = None,
    compare: Annotated[
        list[str] | None,
        typer.Option("--compare", metavar="KEY=A,B", help="Run once for each value, and set the results side by side."),
    ] = None,
    as_json: Json = False,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV: a row for each lease, or each value.")] = False,
) -> None:
    """Replay a trace on a virtual clock.

    TRACE is Haizea's LWF (XML or text) or an SWF, gzipped or not. No controller or host is needed.

    With --history, --set and --compare also take roles.ROLE.weight, roles.ROLE.max.gpus (or cpus, mem) and
    hosts.HOST.count.

    Examples:
      workbench simulate friday.lwf
      workbench simulate jobs.swf.gz --site 16x8 --set order=fifo --compare backfilling=off,aggressive
      workbench simulate --history 30d --compare hosts.gpu1.count=1,2
    """
    if as_json and as_csv:
        raise InputError("Give --json or --csv, not both.")
    fixed, variants = dict(_pair(text, "--set") for text in changes or ()), _variants(compare or [])
    scenario: Scenario | History
    if trace is not None and history is None:
        scenario = Scenario(trace, site, config, cluster_option(context))
    elif history is None:
        raise InputError("Name a TRACE, or give --history 30d to replay this lab's own past.")
    elif trace or site or config:
        raise InputError(
            "--history brings the lab's own jobs, hosts and settings. Leave out TRACE, --site and --config."
        )
    else:
        scenario = connect(context).history(history)
    runs = [scenario.prepare(fixed | variant) for variant in variants]
    _say_notes(scenario)
    results = [_run(run, len(scenario.requests), _label(variant)) for variant, run in zip(variants, runs, strict=True)]
    if compare:
        _print_comparison(variants, results, as_json=as_json, as_csv=as_csv)
    elif as_json:
        print_json(results[0])
    elif as_csv:
        _print_csv(Outcome.__struct_fields__, map(_lease_row, results[0].leases))
    else:
        _print_report(results[0])


def _pair(text: str, flag: str) -> tuple[str, str]:
    key, _, value = text.partition("=")
    if not key.strip() or not value.strip():
        example = "backfilling=off" if flag == "--set" else "backfilling=off,aggressive"
        raise InputError(f"{flag}: {quoted(text)} needs a key and a value, like {example}.")
    key = key.strip()
    return key if "." in key else key.lower().replace(
        "-", "_"
    ), value.strip()  # The name of a role or host is as given.


def _variants(compare: list[str]) -> list[dict[str, str]]:
    """Every combination of the compared values."""
    variants: list[dict[str, str]] = [{}]
    for text in compare:
        key, listing = _pair(text, "--compare")
        values = [value.strip() for value in listing.split(",") if value.strip()]
        if len(values) < 2 or key in variants[0]:
            raise InputError(f"--compare: name {quoted(key)} once, with two or more values and commas between them.")
        variants = [variant | {key: value} for variant in variants for value in values]
    return variants


def _label(variant: Mapping[str, str]) -> str:
    return " ".join(f"{key}={value}" for key, value in variant.items())


def _say_notes(scenario: Scenario | History) -> None:
    for message in scenario.notes:
        note(message)
    for skipped in scenario.skipped:
        lines = ", ".join(map(str, skipped.lines)) + (", ..." if skipped.count > len(skipped.lines) else "")
        where = f"line{'s' if skipped.count > 1 else ''} {lines}"
        note(f"{skipped.file}: skipped {skipped.count:,} ({where}): {skipped.reason}.")


def _run(run: Callable[[Progress | None], Result], leases: int, label: str) -> Result:
    with StatusLine() as line:

        def draw(done: int, total: int) -> None:
            line.draw(label or "Simulating", done, total, f"{done:,} of {total:,} leases")

        return run(draw if line.visible and leases > PROGRESS_LEASES else None)


def _print_report(result: Result) -> None:
    site = result.site
    hosts = f"{counted(site.hosts, 'host')}, {amount(site.cpus)} CPU{'' if site.cpus == 1 else 's'}"
    figures = {name: read(result.summary) for name, read in _FIGURES.items()}
    print_fields({"Site": f"{hosts} (from {site.source})", **figures})
    _print_reality(result)
    width = min(120, max(40, shutil.get_terminal_size().columns - 1))
    if result.summary.done:
        print("\nUtilisation", *charts.utilisation_chart(result, width), sep="\n")
        if len(result.leases) <= TIMELINE_LEASES:
            print("\nTimeline", *charts.timeline(result, width), sep="\n")
    reasons = Counter(lease.reason for lease in result.leases if lease.reason)
    if reasons:
        print("\nRejected")
    for reason, count in reasons.most_common(REJECTIONS_SHOWN):
        first = next(lease.id for lease in result.leases if lease.reason == reason)
        print(plain(f"  Lease {first}{f' and {count - 1:,} more' if count > 1 else ''}: {reason}"))
    if len(reasons) > REJECTIONS_SHOWN:
        print("  --json and --csv give the reasons for the others.")


def _print_comparison(variants: list[dict[str, str]], results: list[Result], *, as_json: bool, as_csv: bool) -> None:
    runs = list(zip(variants, results, strict=True))
    if as_json:
        print_json([{"set": variant, **msgspec.structs.asdict(result)} for variant, result in runs])
    elif as_csv:
        rows = ([*variant.values(), *msgspec.structs.astuple(result.summary)] for variant, result in runs)
        _print_csv([*variants[0], *Summary.__struct_fields__], rows)
    else:
        heads = [[key, *(variant[key] for variant in variants)] for key in variants[0]]
        figures = [[name, *(read(result.summary) for result in results)] for name, read in _FIGURES.items()]
        print_table([*heads, *(row for row in figures if any(row[1:]))])
        _print_reality(results[0], _label(variants[0]))


def _print_reality(result: Result, label: str = "") -> None:
    if (real := result.real) is not None:
        replay, longest = (
            f"the replay with {plain(label)}" if label else "this replay",
            format_duration(real.max_wait_s),
        )
        print(f"\nIn reality the mean wait was {real.mean_wait_s:.1f} s, and the longest {longest}.")
        print(
            f"In {replay}, {real.starts_within_a_minute:.0%} of starts are within a minute of the real ones, "
            f"and the mean distance is {real.mean_start_error_s:.1f} s."
        )


def _lease_row(lease: Outcome) -> list[object]:
    segments = " ".join(f"{span.kind}:{span.start}-{span.end}" for span in lease.segments)
    return list((msgspec.structs.asdict(lease) | {"hosts": " ".join(lease.hosts), "segments": segments}).values())


def _print_csv(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(header)
    writer.writerows([_as_text(cell) if isinstance(cell, str) else cell for cell in row] for row in rows)


def _as_text(cell: str) -> str:
    """A spreadsheet would run a cell that starts like a formula."""
    text = plain(cell)
    return "'" + text if text.lstrip().startswith(("=", "+", "-", "@")) else text
