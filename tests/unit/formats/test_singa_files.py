import json
from pathlib import Path

import pytest

from workbench.formats.singa import parse_singa_conf, read_job_conf, read_scheduler_conf
from workbench.model.errors import InputError

PUBLIC = Path(__file__).parents[4] / "shared/public/singa"


@pytest.fixture
def read(tmp_path):
    def read(text, encoding="utf-8", reader=read_job_conf):
        (tmp_path / "a.conf").write_bytes(text.encode(encoding))
        return reader(str(tmp_path / "a.conf"))

    return read


@pytest.mark.skipif(not PUBLIC.is_dir(), reason="SINGA's own files are not beside the checkout")
def test_singas_own_files_give_the_expected_figures():
    expected = json.loads((PUBLIC / "expected.json").read_text())
    assert {path.name for path in PUBLIC.glob("*.conf")} == {*expected, "singa.conf", "scheduler.conf"}
    for name, figures in expected.items():
        conf = read_job_conf(str(PUBLIC / name))
        assert {"kind": figures["kind"], "name": conf.name, **conf.figures._asdict()} == figures, name
        assert conf.notes == []
    assert read_scheduler_conf(str(PUBLIC / "scheduler.conf")).namenode == "node0:9000"
    assert parse_singa_conf((PUBLIC / "singa.conf").read_bytes(), "singa.conf").zookeeper_host == "localhost:2181"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_every_form_of_the_grammar_is_read_and_the_bytes_are_kept(read, encoding):
    text = (
        '# cluster { }\r\nname: \'caf\\303\\251 #\' "\\"1"; gpu: [0, 0x1], gpu: -1\r\n'
        "[singa.x] { rate: -1e-3f kind: kSGD layer: [{a: 1}, <b: 2>] none: [] }\r\n"
        "cluster: < nworker_groups : 010, nworkers_per_procs: 2; server_worker_separate: t >"
    )
    conf = read(text, encoding)
    assert (conf.name, conf.figures, conf.data) == ('café #"1', (5, 3, [0, 1, -1], 8, 1), text.encode(encoding))
    assert len(conf.notes) == (encoding != "utf-8")


def test_a_misspelt_cluster_field_is_named(read):
    (note,) = read("cluster {\n nworker_group: 4 }").notes
    assert "line 2: 'nworker_group'" in note
    assert "Did you mean 'nworker_groups'?" in note


def test_gpu_numbers_that_a_process_would_not_see_are_named(read):
    assert "names GPU 3" in read("cluster {} gpu: 2 gpu: 3").notes[0]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no `cluster` block"),
        ("Cluster {}", "Did you mean 'cluster'"),
        ("cluster: 1", "must be a block"),
        ("cluster {}\ncluster {}", "line 2: `cluster` is already given on line 1"),
        ("cluster { sync_freq: 1 sync_freq: 1 }", "already given"),
        ("cluster { nworker_groups: 0 }", "at least 1"),
        ("cluster { nworker_groups: 1.5 }", "whole number"),
        ("cluster { nworker_groups: '2' }", "no quotes"),
        ("cluster { server_worker_separate: yes }", "true or false"),
        ("cluster { nworker_groups: 3 nworkers_per_procs: 2 }", "does not divide"),
        ("\ncluster {", "line 2: this '{' is never closed"),
        ("cluster {}\n<<<<<<< HEAD", "line 2: expected a field's name"),
        ('name: "a\ncluster {}', "quote is not closed"),
        ("name: “a”", "plain quotes"),
        ("a {" * 500, "nested"),
    ],
)
def test_a_bad_job_file_is_refused_with_its_cause(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)


@pytest.mark.parametrize("namenode", ["nn", "nn:0", "nn:99999", "nn:1/path"])
def test_a_namenode_needs_a_host_and_a_port(read, namenode):
    with pytest.raises(InputError, match="HOST:PORT"):
        read(f'namenode: "{namenode}"', reader=read_scheduler_conf)
