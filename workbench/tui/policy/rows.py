"""The Policy view's rows and details: replayed submissions, earlier versions and the log."""

from collections.abc import Sequence
from typing import NamedTuple

from workbench.protocol.views import FieldChange, Policy, PolicyResult, PolicyVersion
from workbench.tui import cells
from workbench.tui.cells import NOTHING, Cell, Line
from workbench.tui.details.pane import Facts
from workbench.tui.widgets.rows import Column, Listing


class Replayed(NamedTuple):
    place: int
    """From the newest. A request that was refused has no job id to go by."""
    result: PolicyResult


class Version(NamedTuple):
    kept: PolicyVersion
    in_force: bool


def _verdict(result: PolicyResult) -> Line:
    if result.error and result.line:
        return [("✗ error", "bad")]
    if not result.accepted:
        return [("✗ refused", "bad")]
    return [("~ amended", "busy")] if result.changes else [("✓ accepted", "good")]


def _differs(result: PolicyResult) -> bool:
    return result.differs or result.accepted != result.was_accepted


def _before(result: PolicyResult) -> Line:
    word = "accepted" if result.was_accepted else "refused"
    if result.differs and result.accepted and result.was_accepted:
        word = "differs"
    return [(f"≠ {word}", "warning")] if _differs(result) else cells.muted(f"  {word}")


def _change(change: FieldChange) -> Line:
    return [(f"{change.before} → ", "muted"), (change.after, "text")]


def _changes(result: PolicyResult) -> Cell:
    line = [span for each in result.changes for span in ((f"{each.field}=", "muted"), (f"{each.after} ", "text"))]
    return line or NOTHING


def _message(result: PolicyResult) -> Line:
    said = "" if result.line else " ".join(result.messages)
    return [(said, "text")] if said else [(result.error or "", "bad")]


def _job(result: PolicyResult) -> Cell:
    return NOTHING if result.job is None else str(result.job)


def _words(row: Replayed) -> list[object]:
    result = row.result
    verdict = [_verdict(result)[0][0], "differs" if _differs(result) else None, result.error, *result.messages]
    return [result.job, result.name, result.user, result.kind, *verdict, *(each.field for each in result.changes)]


REPLAY = Listing[Replayed](
    title="Replay",
    columns=[
        Column("JOB", 4, lambda row: _job(row.result), lambda row: -row.place, right=True, is_id=True),
        Column("NAME", 11, lambda row: row.result.name or NOTHING, lambda row: row.result.name or "", grow=1),
        Column("USER", 8, lambda row: row.result.user, lambda row: row.result.user, minor=2),
        Column("RESULT", 10, lambda row: _verdict(row.result), lambda row: _verdict(row.result)),
        Column("BEFORE", 10, lambda row: _before(row.result), lambda row: not _differs(row.result)),
        Column("CHANGES", 14, lambda row: _changes(row.result), lambda row: -len(row.result.changes), grow=3),
        Column("MESSAGE", 16, lambda row: _message(row.result), grow=8),
    ],
    identify=lambda row: row.place,
    words=_words,
    order=lambda row: (not _differs(row.result), row.place),
    empty="{policy.try} tries the script on recent submissions; {policy.apply} puts it in force.",
    streams=True,
)

VERSIONS = Listing[Version](
    title="Versions",
    columns=[
        Column("VERSION", 7, lambda row: str(row.kept.version), lambda row: row.kept.version, right=True),
        Column("APPLIED", 12, lambda row: cells.clock(row.kept.applied_at)),
        Column("BY", 16, lambda row: row.kept.user or cells.muted("the file changed"), lambda row: row.kept.user or ""),
        Column("", 10, lambda row: [("✓ in force" if row.in_force else "", "good")], grow=1),
    ],
    identify=lambda row: row.kept.version,
    words=lambda row: (row.kept.version, row.kept.user),
    order=lambda row: -row.kept.version,
    empty="No policy has been applied yet; {policy.apply} applies the script above.",
)


def summarise(results: Sequence[PolicyResult]) -> str:
    if not results:
        return "the script loads; nothing was submitted yet"
    counts = {
        "newly refused": sum(each.was_accepted and not each.accepted for each in results),
        "newly accepted": sum(each.accepted and not each.was_accepted for each in results),
        "amended differently": sum(each.differs and each.accepted and each.was_accepted for each in results),
    }
    return ", ".join(f"{amount} {what}" for what, amount in counts.items() if amount) or "all as before"


def describe(row: Replayed | Version) -> Facts:
    if isinstance(row, Version):
        return [("Applied", cells.clock(row.kept.applied_at)), ("By", row.kept.user)]
    result = row.result
    then = "accepted" if result.was_accepted else "refused"
    past = f"  this {result.kind} of {result.user}'s was {then} at {cells.clock(result.submitted_at)}"
    return [
        ("Result", [*_verdict(result), (past, "muted")]),
        ("Reason", [(result.error, "bad")] if result.error and result.error not in result.messages else None),
        *((change.field, _change(change)) for change in result.changes),
        *(("Message", message) for message in result.messages),
    ]


def describe_refusal(result: PolicyResult) -> Line:
    name = " ".join(str(part) for part in (result.job, result.name) if part)
    return [(f"{name}  ", "text"), (f"{result.user}  ", "muted"), *_message(result)]


def describe_log(policy: Policy) -> Facts:
    """Newest first, so that the latest lines are in sight without scrolling."""
    lines = [
        (f"{cells.clock(line.at)} {line.level}", [(line.message, "bad" if line.level == "error" else "text")])
        for line in reversed(policy.log)
    ]
    return lines or [
        ("", cells.muted("Nothing yet. slurm.log_info and its kin write here while a policy is in force."))
    ]
