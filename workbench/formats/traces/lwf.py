"""Haizea's lease workload format, in XML."""

import re

from workbench.formats.text.located_values import suggest
from workbench.formats.text.sanitize import quoted
from workbench.formats.text.units import LONGEST_S
from workbench.formats.text.xml import Element, parse_xml
from workbench.formats.traces.site import MOST_HOSTS, inventory_of
from workbench.formats.traces.workload import MOST_NODES, Request, Trace
from workbench.model.errors import InputError
from workbench.model.host import Inventory
from workbench.model.lease import Image, Kind, Shape
from workbench.model.request import LARGEST

_CHILDREN = {
    "lease-workload": ("description", "site", "lease-requests"),
    "site": ("resource-types", "nodes"),
    "lease-requests": ("lease-request",),
    "lease-request": ("realduration", "lease"),
    "lease": ("nodes", "start", "duration", "deadline", "software", "extra"),
    "nodes": ("node-set",),
    "node-set": ("res",),
    "res": ("instance",),
    "start": ("now", "exact"),
    "software": ("none", "disk-image"),
}
_TIME = re.compile(r"(?:([0-9]{1,9}):)?([0-9]{1,9}):([0-9]{1,2}):([0-9]{1,2})(?:\.([0-9]*))?")


def read_lwf_xml(content: str | bytes, path: str) -> Trace:
    root = parse_xml(content, path)
    if root.tag != "lease-workload":
        raise root.error("this is not a workload, which starts with <lease-workload>.")
    _check_tags(root)
    site = root.optional("site")
    trace = Trace(path=path, site=None if site is None else _read_site(site))
    for element in root.child("lease-requests").children:
        trace.entries += 1
        request = _read_request(element, trace.entries)
        if isinstance(request, str):
            trace.skip(element.line, request)
        else:
            trace.requests.append(request)
    return trace


def read_site_xml(text: str, path: str) -> list[Inventory]:
    root = parse_xml(text, path)
    _check_tags(root)
    return _read_site(root if root.tag == "site" else root.child("site"))


def parse_time(text: str) -> int:
    """Seconds, rounded up, from `[DD:]HH:MM:SS[.ff]`."""
    if (match := _TIME.fullmatch(text.strip())) is None:
        raise InputError(f"{quoted(text)} is not a time. Write HH:MM:SS or DD:HH:MM:SS, like 01:30:00.")
    days, hours, minutes, seconds = (int(part or 0) for part in match.groups()[:4])
    total = ((days * 24 + hours) * 60 + minutes) * 60 + seconds + bool((match[5] or "").strip("0"))
    if total > LONGEST_S:
        raise InputError(f"{quoted(text)} is too long. The most is 100 years.")
    return total


def _check_tags(root: Element) -> None:
    """A misspelt element would otherwise change the result without a word."""
    for parent in (root, *root.descendants()):
        known = _CHILDREN.get(parent.tag)
        for child in parent.children:
            if known is not None and child.tag not in known:
                raise child.error(f"this does not belong in <{parent.tag}>. {suggest(child.tag, known)}")


def _time(element: Element | None) -> int | None:
    return None if element is None else element.value("time").parse(parse_time)


def _node_sets(parent: Element) -> list[tuple[int, dict[str, int]]]:
    """The count and the resources of each set that has any nodes."""
    sets = []
    for node_set in parent.child("nodes").children:
        amounts: dict[str, int] = {}
        for resource in node_set.children:
            name = resource.value("type").word().strip().lower()
            parts = resource.children or [resource]
            amounts[name] = amounts.get(name, 0) + sum(part.value("amount").integer(0, LARGEST) for part in parts)
        if count := node_set.value("numnodes").integer(0, MOST_NODES):
            sets.append((count, amounts))
    return sets


def _read_site(site: Element) -> list[Inventory]:
    types = site.child("resource-types")
    declared = types.value("names").text().lower().replace(",", " ").split()
    if "cpu" not in declared or "memory" not in declared:
        raise types.error("a site must declare CPU and Memory.")
    for resource in site.descendants():
        if resource.tag == "res" and (name := resource.value("type").text().strip()).lower() not in declared:
            raise resource.error(f"{quoted(name)} is not declared. Add it to <resource-types>.")
    sets = _node_sets(site)
    if not 1 <= sum(count for count, _ in sets) <= MOST_HOSTS:
        raise site.error(f"a site has from 1 to {MOST_HOSTS:,} hosts.")
    return [host for count, amounts in sets for host in [inventory_of(amounts)] * count]


def _read_start(lease: Element) -> tuple[Kind, int | None, int | None]:
    """The kind, the start and the deadline."""
    start, deadline = lease.optional("start"), lease.optional("deadline")
    if start is not None and len(start.children) > 1:
        raise start.error("give one of <now/> and <exact>, or neither for a best-effort lease.")
    exact = None if start is None else _time(start.optional("exact"))
    if deadline is not None and exact is None:
        raise deadline.error('a deadline needs an earliest start, as in <start><exact time="00:00:00"/></start>.')
    if exact is not None:
        return "reservation" if deadline is None else "deadline", exact, _time(deadline)
    return "immediate" if start is not None and start.children else "best-effort", None, None


def _read_image(lease: Element) -> Image | None:
    software = lease.optional("software")
    if software is None or (image := software.optional("disk-image")) is None:
        return None
    return Image(image.value("id").text().strip("'\""), image.value("size").integer(0, LARGEST))


def _read_request(element: Element, request_id: int) -> Request | str:
    """The request, or why it is left out."""
    lease = element.child("lease")
    arrival = element.value("arrival").parse(parse_time)
    duration_s, real_s = _time(lease.child("duration")), _time(element.optional("realduration"))
    kind, start, deadline = _read_start(lease)
    sets = [(count, {name: each for name, each in amounts.items() if each}) for count, amounts in _node_sets(lease)]
    if not sets or not duration_s:
        return "the lease asks for no time or no nodes"
    if any(amounts != sets[0][1] for _, amounts in sets):
        return "its node-sets differ, and all the nodes of a lease must be alike"
    node = inventory_of(sets[0][1])
    shape = Shape(
        nodes=sum(count for count, _ in sets),
        cpus_milli=max(1, node.cpus_milli),
        mem_mb=node.mem_mb,
        counters=tuple(sorted(node.counters.items())),
        pack=True,
    )
    return Request(
        id=request_id,
        arrival=arrival,
        kind=kind,
        start=start,
        deadline=deadline,
        shape=shape,
        duration_s=duration_s,
        real_s=duration_s if real_s is None else max(1, real_s),
        preemptible=lease.value("preemptible", "false").boolean(),
        image=_read_image(lease),
        user=lease.attributes.get("user", ""),
    )
