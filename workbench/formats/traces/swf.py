"""Traces of one job a line: the Standard Workload Format, and Haizea's older text LWF."""

import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import islice
from math import ceil

from workbench.formats.text.sanitize import QUOTES
from workbench.formats.text.units import LONGEST_S
from workbench.formats.traces.workload import MOST_NODES, Request, Trace
from workbench.model.errors import InputError
from workbench.model.lease import Image, Shape

SWF_FIELDS, LWF_FIELDS = 18, 10
SWF_CANCELLED = 5
LINES_SAMPLED = 100

_GAP = r"[^\S\n]*"
_LWF_FIELD = re.compile(r"""'[^']*'|"[^"]*"|\S+""")


class _Unusable(Exception):
    """Why a line is left out."""


def read_trace_lines(text: str, path: str) -> Trace:
    trace = Trace(path=path, processors=_header(text, "MaxProcs") or _header(text, "MaxNodes"))
    is_swf = _is_swf(text, trace)
    read = _swf_request if is_swf else _lwf_request
    for number, line in _data_lines(text):
        trace.entries += 1
        try:
            trace.requests.append(read(line, trace.entries))
        except _Unusable as reason:
            trace.skip(number, str(reason))
    if over := sum(request.real_s > request.duration_s for request in trace.requests):
        trace.notes.append(f"{path}: jobs that ran longer than they asked for are stopped at their limit ({over:,}).")
    return trace


def _header(text: str, name: str) -> int | None:
    found = re.search(rf"^{_GAP};{_GAP}{name}{_GAP}:{_GAP}([0-9]{{1,9}})\b", text, re.MULTILINE | re.IGNORECASE)
    return int(found[1]) if found else None


def _data_lines(text: str) -> Iterator[tuple[int, str]]:
    number, seen = 1, 0
    for match in re.finditer(r"\S.*", text):
        number += text.count("\n", seen, match.start())
        seen = match.start()
        if match[0][0] not in ";#":
            yield number, match[0]


def _is_swf(text: str, trace: Trace) -> bool:
    sample = list(islice(_data_lines(text), LINES_SAMPLED))
    if not sample and trace.processors is None:
        raise InputError(f"{trace.path} holds no jobs. A trace is Haizea's LWF (XML or text) or an SWF.")
    widths = [len(_lwf_fields(line[:2000])) for _, line in sample]
    if sample and SWF_FIELDS not in widths and LWF_FIELDS not in widths:
        raise InputError(
            f"{trace.path}, line {sample[0][0]}: this is not a trace. Lines have {SWF_FIELDS} fields in an SWF and "
            f"{LWF_FIELDS} in a text LWF, with spaces between them, and this one has {widths[0]}."
        )
    return widths.count(SWF_FIELDS) >= widths.count(LWF_FIELDS)


def _lwf_fields(line: str) -> list[str]:
    fields: list[str] = _LWF_FIELD.findall(line)
    return fields[: next((place for place, field in enumerate(fields) if field[0] in ";#"), len(fields))]


def _number(fields: list[str], place: int, most: int = LONGEST_S) -> float:
    """Fields count from 1, as both formats' descriptions do."""
    try:
        value = float(fields[place - 1])
    except ValueError:
        raise _Unusable(f"field {place} is not a number") from None
    if not -most <= value <= most:
        raise _Unusable(f"field {place} is out of range")
    return value


def _whole(fields: list[str], place: int, most: int = LONGEST_S) -> int:
    return ceil(_number(fields, place, most))


@lru_cache(maxsize=4096)
def _shape(nodes: int, cpus_milli: int, mem_mb: int) -> Shape:
    """Shared, so that what the core works out about a shape serves every job that has it."""
    return Shape(nodes=nodes, cpus_milli=cpus_milli, mem_mb=mem_mb, pack=True)


def _swf_request(line: str, request_id: int) -> Request:
    fields = line.partition(";")[0].partition("#")[0].split()
    if len(fields) != SWF_FIELDS:
        raise _Unusable(f"the line does not have the {SWF_FIELDS} fields of an SWF")
    arrival, real_s, asked_s = _whole(fields, 2), _whole(fields, 4), _whole(fields, 9)
    if real_s < 0:
        cancelled = _whole(fields, 11) == SWF_CANCELLED
        raise _Unusable("the job was cancelled before it ran" if cancelled else "the run time (field 4) is unknown")
    if arrival < 0:
        raise _Unusable("the submit time (field 2) is unknown")
    nodes = _whole(fields, 8, MOST_NODES)
    if nodes <= 0 and (nodes := _whole(fields, 5, MOST_NODES)) <= 0:
        raise _Unusable("the number of processors (fields 8 and 5) is unknown")
    return Request(
        id=request_id,
        arrival=arrival,
        shape=_shape(nodes, 1000, max(0, ceil(_number(fields, 10) / 1024))),
        duration_s=asked_s if asked_s > 0 else max(1, real_s),
        real_s=max(1, real_s),
        user="" if fields[11] == "-1" else fields[11],
    )


def _lwf_request(line: str, request_id: int) -> Request:
    fields = _lwf_fields(line)
    if len(fields) != LWF_FIELDS:
        raise _Unusable(f"the line does not have the {LWF_FIELDS} fields of a text LWF")
    arrival, start, duration_s, real_s = (_whole(fields, place) for place in (1, 2, 3, 4))
    nodes, cpus = _whole(fields, 5, MOST_NODES), _number(fields, 6)
    mem_mb, image_mb = _whole(fields, 7), _whole(fields, 10)
    if min(arrival, start + 1, mem_mb) < 0:
        raise _Unusable("the arrival, start or memory is negative")
    if min(duration_s, nodes, cpus) <= 0:
        raise _Unusable("the lease asks for no time, nodes or CPUs")
    return Request(
        id=request_id,
        arrival=arrival,
        kind="best-effort" if start < 0 else "reservation",
        start=None if start < 0 else start,
        shape=_shape(nodes, max(1, round(cpus * 1000)), mem_mb),
        duration_s=duration_s,
        real_s=duration_s if real_s < 0 else max(1, real_s),
        preemptible=start < 0,
        image=Image(fields[8].strip(QUOTES), image_mb) if image_mb > 0 else None,
    )
