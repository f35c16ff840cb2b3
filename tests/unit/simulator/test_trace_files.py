"""Reading traces, sites and Haizea's configuration."""

import gzip

import pytest

from tests.unit.simulator.traces import lease, rows, workload
from workbench import Client, InputError
from workbench.formats.traces.detect import read_trace
from workbench.formats.traces.haizea import read_haizea_config
from workbench.formats.traces.lwf import parse_time
from workbench.formats.traces.site import parse_site
from workbench.model.lease import Image, Shape

SWF = """; MaxProcs: 4
1  0 0 100  2 -1 -1  2 200 2048 1 7 1 -1 1 -1 -1 -1
2  5 0  -1  2 -1 -1  2 200   -1 5 7 1 -1 1 -1 -1 -1
3 10 0   0  4 -1 -1 -1  -1   -1 1 8 1 -1 1 -1 -1 -1
4 20 0 oops 1 -1 -1  1  50   -1 1 8 1 -1 1 -1 -1 -1
5 30 0  90  1 -1 -1  1  50   -1 1 8 1 -1 1 -1 -1 -1
6 40 0
"""
SITE = """<site><resource-types names="CPU Memory GPU"/><nodes><node-set numnodes="1">
<res type="CPU"><instance amount="100"/><instance amount="100"/></res>
<res type="Memory" amount="4096"/><res type="GPU" amount="1"/></node-set></nodes></site>"""
ONE = workload(lease(0, 100), site=SITE)
ENTITIES = "".join(f'<!ENTITY e{level + 1} "{f"&e{level};" * 10}">' for level in range(12))


@pytest.fixture
def saved(tmp_path):
    def save(content):
        (tmp_path / "file").write_bytes(content if isinstance(content, bytes) else content.encode())
        return str(tmp_path / "file")

    return save


def test_swf_jobs_become_leases_and_unusable_lines_are_explained(saved):
    result = Client.simulate(saved(SWF), set={"suspension": "none", "shutdown_time": 0})

    assert rows(result) == ["run 0-100", "run 100-101", "run 30-80"]
    assert [(each.id, each.user, each.nodes) for each in result.leases] == [(1, "7", 2), (3, "8", 4), (5, "8", 1)]
    assert [(each.lines, each.reason) for each in result.skipped] == [
        ([3], "the job was cancelled before it ran"),
        ([5], "field 4 is not a number"),
        ([7], "the line does not have the 18 fields of an SWF"),
    ]


def test_text_lwf_has_both_kinds_and_quoted_images(saved):
    first, second = read_trace(
        saved("# two\n0 -1 60 30 2 1 512 0 'my disk.img' 600\n5 90 60 60 1 2 0 0 x 0\n")
    ).requests

    assert (first.kind, first.real_s, first.image) == ("best-effort", 30, Image("my disk.img", 600))
    assert (second.kind, second.start, second.shape) == ("reservation", 90, Shape(cpus_milli=2000, pack=True))


@pytest.mark.parametrize("text", [SWF, ONE], ids=["swf", "xml"])
def test_a_trace_reads_the_same_however_it_was_saved(saved, text):
    clean = read_trace(saved(text)).requests
    for content in (gzip.compress(text.encode()), text.encode("utf-16"), "\ufeff\n" + text.replace("\n", "\r\n\r\n")):
        assert read_trace(saved(content)).requests == clean


def test_instances_add_up_and_other_resources_are_counted(saved):
    gpu = lease(0, 100).replace("</node-set>", '<res type="GPU" amount="1"/></node-set>')
    result = Client.simulate(saved(workload(gpu, gpu, lease(0, 100), site=SITE)), set={"shutdown_time": 0})
    assert rows(result) == ["run 0-100", "run 100-200", "run 0-100"]


def test_a_lease_with_unequal_nodes_is_skipped_and_keeps_its_number(saved):
    mixed = lease(0, 9).replace("</nodes>", '<node-set numnodes="1"><res type="CPU" amount="50"/></node-set></nodes>')
    result = Client.simulate(saved(workload(mixed, lease(0, 100), site=SITE)))
    assert ([each.id for each in result.leases], result.summary.skipped) == ([2], 1)
    assert "node-sets differ" in result.skipped[0].reason


def test_times_may_have_days_and_fractions():
    assert [parse_time(text) for text in ("1:02:00:00.00", "30:00:00", "00:00:01.25")] == [93600, 108000, 2]


REFUSED = {
    "entities are not allowed": f'<!DOCTYPE a [<!ENTITY e0 "x">{ENTITIES}]><lease-workload name="&e12;"/>',
    "line 1: XML entities": '<!DOCTYPE a [<!ENTITY e SYSTEM "other.txt">]><lease-workload>&e;</lease-workload>',
    "not well-formed XML": ONE[:-30],
    "unknown encoding": '<?xml version="1.0" encoding="none"?><a/>',
    "nested too deeply": "<a>" * 100_000,
    "not a workload": "<html/>",
    "line 7: <duration> time: '100' is not a time": ONE.replace("00:01:40", "100"),
    "Did you mean 'duration'": ONE.replace("<duration", "<duraton"),
    "'GPU' is not declared": ONE.replace(" GPU", ""),
    "needs an earliest start": workload(lease(0, 10, by=100)),
    "unpacks to more than 8 MiB": gzip.compress(b"\n" * 2**20) * 40,
    "damaged gzip": gzip.compress(SWF.encode())[:-20],
    "line 1: this is not a trace": "id,submit,run\n1,0,10\n",
    "holds no jobs": "",
}


@pytest.mark.parametrize("cause", REFUSED)
def test_a_bad_trace_is_refused_with_its_cause(saved, cause):
    with pytest.raises(InputError, match=cause):
        read_trace(saved(REFUSED[cause]))


@pytest.mark.parametrize("text", ["4", "0x4", "4x0", "4x", "4x8xlots", "1x2x3x4x5", "1x2x3x65", "1x2+", "99999x1"])
def test_a_bad_site_is_refused(text):
    with pytest.raises(InputError):
        parse_site(text)


def test_the_cluster_file_is_the_site_of_last_resort(saved, tmp_path):
    trace, cluster = saved(workload(lease(0, 100))), tmp_path / "lab.yaml"
    cluster.write_text("hosts: [{name: 'n[1-3]', cpus: 4}]")
    assert Client.simulate(trace, cluster=cluster).site.cpus == 12
    cluster.write_text("hosts: [n1]")
    with pytest.raises(InputError, match="no `cpus` for n1"):
        Client.simulate(trace, cluster=cluster)


def test_a_configuration_is_translated_and_what_is_left_is_named(saved):
    config = read_haizea_config(
        saved(
            "[General]\nmode: simulated\nloglevel: INFO\nlease-preparation: imagetransfer\n"
            "[simulation]\nresources: 4  CPU:200 Memory:1024\nimagetransfer-bandwidth = 100\n"
            "[scheduling]\nbackfilling: intermediate\nbackfilling-reservations: 3\nshutdown-time: 30 # seconds\n"
            "[deploy-imagetransfer]\ntransfer-mechanism: multicast\ndiskimage-reuse: image-caches\n"
            "diskimage-cache-size: 2048\n[accounting]\nprobes: ar\n"
        )
    )

    found = config.scheduling
    assert (found.backfilling, found.shutdown_time_s) == (3, 30)
    assert (found.transfer, found.transfer_bandwidth, found.transfer_cache_mb) == ("multicast", 100, 2048)
    assert config.site == parse_site("4x2x1G")
    assert config.notes[0].endswith("ignored: loglevel, probes.")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[scheduling]\nsuspension: al", "line 2: suspension: .*Did you mean 'all'"),
        ("[scheduling]\nbackfilling: intermediate", "needs `backfilling-reservations`"),
        ("[scheduling]\nmigration: no\nmigration: yes", "line 3: 'migration' is given twice"),
        ("[scheduling]\nwhat", "line 2: expected `option: value`"),
        ("hosts: [a]", "line 1: expected a section"),
    ],
)
def test_a_bad_configuration_is_refused_with_its_line(saved, text, cause):
    with pytest.raises(InputError, match=cause):
        read_haizea_config(saved(text))
