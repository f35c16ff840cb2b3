"""Haizea's INI file, as far as it bears on a simulation. What it leaves out has Haizea's default."""

import configparser
import os
from collections.abc import Callable
from typing import Literal, TypeVar, cast

from msgspec import Struct
from msgspec.structs import replace

from workbench.core.scheduler.overheads import Overrides
from workbench.formats.cluster.scheduling import read_scheduling
from workbench.formats.text.located_values import Node
from workbench.formats.text.sanitize import QUOTES, quoted
from workbench.formats.text.textfile import read_text
from workbench.formats.text.units import LONGEST_S
from workbench.formats.traces.lwf import read_site_xml
from workbench.formats.traces.site import UNCOUNTED_MB, parse_resources
from workbench.model.cluster import Scheduling
from workbench.model.errors import InputError
from workbench.model.host import Inventory
from workbench.model.request import LARGEST
from workbench.model.wording import listed

T = TypeVar("T")

_DEFAULTS = Scheduling(
    order="fifo", placement="spread", preemption=False, migration=False, migration_bandwidth=100, shutdown_time_s=0
)
_SAME_MEANING = {
    ("scheduling", "suspension"): "suspension",
    ("scheduling", "suspend-rate"): "suspend_rate",
    ("scheduling", "resume-rate"): "resume_rate",
    ("scheduling", "suspendresume-exclusion"): "suspendresume_exclusion",
    ("scheduling", "scheduling-threshold-factor"): "threshold_factor",
    ("scheduling", "shutdown-time"): "shutdown_time",
    ("scheduling", "enactment-overhead"): "enactment_overhead",
    ("simulation", "imagetransfer-bandwidth"): "transfer_bandwidth",
}
_ALWAYS_SO = {
    ("general", "mode"): "simulated",
    ("simulation", "clock"): "simulated",
    ("simulation", "stop-when"): "all-leases-done",
    ("scheduling", "mapper"): "greedy",
    ("scheduling", "policy-host-selection"): "greedy",
    ("scheduling", "policy-pricing"): "free",
}
_SECTIONS = ("general", "scheduling", "simulation", "deploy-imagetransfer", "tracefile")


class HaizeaConfig(Struct, frozen=True, kw_only=True):
    scheduling: Scheduling = Scheduling()
    overrides: Overrides = Overrides()
    site: list[Inventory] | None = None
    admits_reservations: bool = True
    injection_path: str | None = None
    overhead_for: Literal["none", "besteffort", "all"] = "none"
    slowdown_percent: float = 0
    boot_s: int = 0
    mem_mb: int | None = None
    notes: list[str] = []


class _Options:
    """Each option is taken once, so that those left over can be named."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.left: dict[tuple[str, str], Node] = {}
        lines = [line.strip() for line in read_text(path).split("\n")]
        parser = configparser.ConfigParser(interpolation=None, inline_comment_prefixes=("#", ";"))
        try:
            parser.read_file(lines)
        except configparser.Error as error:
            raise InputError(f"{path}, {_describe(error)}") from None
        if not any(section.strip().lower() in _SECTIONS for section in parser.sections()):
            raise InputError(f"{path} has none of Haizea's sections, such as [scheduling]. Is it the right file?")
        for section in parser.sections():
            for name, value in parser.items(section):
                line = next((at for at, text in enumerate(lines, 1) if _names(text, name)), 0)
                node = Node(value.strip(QUOTES), name, path, line, os.path.dirname(path), is_number=True)
                if value:
                    self.left[section.strip().lower(), name.replace("_", "-")] = node

    def take(self, section: str, name: str, read: Callable[[Node], T], default: T) -> T:
        node = self.left.pop((section, name), None)
        return default if node is None else read(node)

    def choice(self, section: str, name: str, *choices: str) -> str:
        """The first choice is the default."""
        return self.take(section, name, lambda node: node.choice(*choices), choices[0])

    def seconds(self, section: str, name: str) -> int | None:
        return self.take(section, name, lambda node: node.integer(0, LONGEST_S), None)


def _names(line: str, option: str) -> bool:
    return line.replace("=", ":").partition(":")[0].strip().lower() == option


def _describe(error: configparser.Error) -> str:
    if isinstance(error, configparser.MissingSectionHeaderError):
        return f"line {error.lineno}: expected a section, such as [scheduling]. --config takes Haizea's INI file."
    if isinstance(error, configparser.DuplicateOptionError | configparser.DuplicateSectionError):
        return f"line {error.lineno}: {quoted(getattr(error, 'option', error.section))} is given twice. Keep one."
    assert isinstance(error, configparser.ParsingError)
    return f"line {error.errors[0][0]}: expected `option: value`."


def read_haizea_config(path: str) -> HaizeaConfig:
    options, notes = _Options(path), []
    migration = options.choice("scheduling", "migration", "no", "yes", "yes-notransfer", "false", "true")
    policies = ("no-preemption", "ar-preempts-everything", "ar-preempts-be", "deadline")
    policy = options.choice("scheduling", "policy-preemption", *policies)
    if policy == "deadline":
        notes.append(f"{path}: deadline leases are never preempted here, so that policy acts as ar-preempts-be.")
    scheduling = replace(
        _read_scheduling(options), preemption=policy != "no-preemption", migration=migration not in ("no", "false")
    )
    mem_mb = options.take("tracefile", "override-memory", lambda node: node.integer(-1, LARGEST), -1)
    overhead_for = options.choice("tracefile", "add-overhead", "none", "besteffort", "all")
    config = HaizeaConfig(
        scheduling=scheduling,
        overrides=_read_overrides(options, instant_migration=migration == "yes-notransfer"),
        site=options.take("simulation", "resources", _read_site, None),
        admits_reservations=options.choice("scheduling", "policy-admission", "accept-all", "no-ars") == "accept-all",
        injection_path=options.take("tracefile", "injectionfile", _optional_path, None),
        overhead_for=cast(Literal["none", "besteffort", "all"], overhead_for),
        slowdown_percent=options.take("tracefile", "runtime-slowdown-overhead", _percent, 0.0),
        boot_s=options.seconds("tracefile", "bootshutdown-overhead") or 0,
        mem_mb=None if mem_mb < 0 else mem_mb,
    )
    unused = [node.key for key, node in options.left.items() if _ALWAYS_SO.get(key) != node.text().lower()]
    if unused:
        notes.append(f"{path}: these options have no meaning here and were ignored: {listed(unused, 50)}.")
    return replace(config, notes=notes)


def _read_scheduling(options: _Options) -> Scheduling:
    keys = {ours: options.left.pop(theirs) for theirs, ours in _SAME_MEANING.items() if theirs in options.left}
    chosen = options.left.get(("scheduling", "backfilling"))
    backfilling = options.choice("scheduling", "backfilling", "aggressive", "off", "conservative", "intermediate")
    bookings = options.left.pop(("scheduling", "backfilling-reservations"), None)
    keys["backfilling"] = Node(backfilling)
    if chosen is not None and backfilling == "intermediate":
        if bookings is None:
            raise chosen.error("intermediate needs `backfilling-reservations`, the number of future bookings.")
        keys["backfilling"] = bookings
    mechanism = options.choice("deploy-imagetransfer", "transfer-mechanism", "unicast", "multicast")
    if options.choice("general", "lease-preparation", "unmanaged", "imagetransfer") == "imagetransfer":
        keys["transfer"] = Node(mechanism)
    cache_mb = options.take("deploy-imagetransfer", "diskimage-cache-size", lambda node: node.integer(-1, LARGEST), -1)
    if options.choice("deploy-imagetransfer", "diskimage-reuse", "none", "image-caches") == "none":
        cache_mb = 0
    return replace(read_scheduling(Node(keys), _DEFAULTS), transfer_cache_mb=UNCOUNTED_MB if cache_mb < 0 else cache_mb)


def _read_overrides(options: _Options, *, instant_migration: bool) -> Overrides:
    return Overrides(
        suspend_s=options.seconds("scheduling", "override-suspend-time"),
        resume_s=options.seconds("scheduling", "override-resume-time"),
        threshold_s=options.seconds("scheduling", "force-scheduling-threshold"),
        transfer_s=options.seconds("deploy-imagetransfer", "force-imagetransfer-time"),
        joins_transfers=options.take("deploy-imagetransfer", "avoid-redundant-transfers", Node.boolean, True),
        instant_migration=instant_migration,
    )


def _read_site(node: Node) -> list[Inventory] | None:
    text = node.text()
    if text.lower() == "in-tracefile":
        return None
    if text.lower().startswith("file:"):
        path = node._replace(value=text[len("file:") :].strip()).path()
        return read_site_xml(read_text(path), path)
    return node.parse(parse_resources)


def _optional_path(node: Node) -> str | None:
    return None if node.text().lower() == "none" else node.path()


def _percent(node: Node) -> float:
    if node.number() > 10_000:
        raise node.error("the most is 10,000 percent.")
    return node.number()
