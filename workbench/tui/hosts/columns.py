"""The Hosts table's columns, which are cut to the cluster and the terminal."""

from collections.abc import Collection
from typing import NamedTuple

from rich.cells import cell_len

from workbench.protocol.views import Host
from workbench.tui import cells
from workbench.tui.hosts import gauges, names
from workbench.tui.hosts.census import HostRow, Use
from workbench.tui.widgets.rows import Column, Listing, natural

TAGS = {"simulated": " sim", "slurm": " slurm"}


class Cut(NamedTuple):
    name_width: int = 4
    state_width: int = 6
    gpus: int = 0
    width: int = 0
    model_width: int = 0
    short_names: bool = False


def cut_for(hosts: Collection[Host], width: int) -> Cut:
    is_short = names.drops_domains([host.name for host in hosts], width - 20)
    return Cut(
        min(
            max(22, width // 4),
            max([5, *(cell_len(names.shown(host.name, is_short) + TAGS.get(host.transport, "")) for host in hosts)]),
        ),
        max([6, *(len(host.state) + 2 for host in hosts)]),
        min(16, max([0, *(host.gpus or 0 for host in hosts)])),
        width,
        min(24, max([0, *(cell_len(gauges.short_model(gpu.model)) for host in hosts for gpu in host.gpu_devices[:1])])),
        is_short,
    )


def label(row: HostRow, is_short: bool = False) -> cells.Line:
    return [(names.shown(row.name, is_short), "text"), (TAGS.get(row.host.transport, ""), "warning")]


def _meters(cut: Cut) -> list[Column[HostRow]]:
    bar, word = (3, "RSVD") if cut.width < 100 else (5, "RESERVED")
    spark = 5 if cut.width < 150 else 10
    return [
        Column(f"CPU {word}", bar + 8, lambda row: gauges.reserved(row.cpus, bar), lambda row: row.cpus.share),
        Column(
            "CPU USED",
            spark + 5,
            lambda row: gauges.cpu_load(row, spark),
            lambda row: Use(row.host.used_cpus, row.host.cpus).share,
            minor=2,
        ),
        Column(
            f"MEM {word}", bar + 10, lambda r: gauges.reserved(r.mem, bar, memory=True), lambda r: r.mem.share, minor=1
        ),
        Column(
            "MEM USED",
            10,
            lambda row: gauges.measured(Use(row.host.used_mem_mb, row.host.mem_mb), 5),
            lambda row: Use(row.host.used_mem_mb, row.host.mem_mb).share,
            minor=5,
        ),
    ]


def _gpus(cut: Cut) -> list[Column[HostRow]]:
    each = 4 if cut.width >= 150 and cut.gpus <= 4 else 2 if cut.gpus * 18 <= cut.width else 1
    width = max(5, cut.gpus * each + (cut.gpus - 1) * (each > 1))
    model = Column[HostRow](
        "MODEL", max(5, cut.model_width), lambda row: cells.muted(gauges.models(row)), gauges.models, minor=3
    )
    return [
        Column("GPUS", width, lambda row: gauges.gpu_cells(row, each), lambda row: -row.host.free.gpus),
        *([model] if cut.model_width else []),
    ]


def _words(row: HostRow) -> list[object]:
    host = row.host
    held = [word for lease in (*row.holding, *row.booked) for word in (lease.user, lease.name)]
    gpus = [word for gpu in host.gpu_devices for word in (gpu.model, *(it.user for it in gpu.outside))]
    return [
        host.name,
        host.state,
        host.reason,
        TAGS.get(host.transport) and host.transport,
        row.attributes,
        *host.partitions,
        *held,
        *gpus,
    ]


def host_listing(cut: Cut) -> Listing[HostRow]:
    return Listing[HostRow](
        title="Hosts",
        columns=[
            Column("HOST", cut.name_width, lambda row: label(row, cut.short_names), lambda row: natural(row.name)),
            Column("STATE", cut.state_width, lambda row: cells.state(row.host.state), lambda row: row.host.state),
            *_meters(cut),
            *(_gpus(cut) if cut.gpus else []),
            Column("FREE", 21 if cut.gpus else 13, gauges.free, lambda row: -row.host.free.cpus, minor=7),
            Column(
                "HELD BY→UNTIL",
                13 if cut.width < 100 else 18 if cut.width < 150 else 20,
                gauges.standing,
                lambda row: [lease.user for lease in row.holding],
                grow=3,
            ),
            Column("TASKS", 5, lambda row: str(row.host.tasks), lambda row: row.host.tasks, minor=6, right=True),
            Column("SEEN", 4, gauges.data_age, minor=4, right=True),
            Column("ATTRIBUTES", 12, lambda row: cells.muted(row.attributes), lambda r: r.attributes, grow=1, minor=8),
        ],
        identify=lambda row: row.name,
        name=lambda row: row.name,
        words=_words,
        fields={
            "user": lambda row: [lease.user for lease in (*row.holding, *row.booked)],
            "host": lambda row: [row.name],
            "state": lambda row: [row.host.state],
        },
        order=lambda row: natural(row.name),
        empty=cells.NO_HOSTS,
    )
