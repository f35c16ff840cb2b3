"""Input that is accepted as it always was, with a note on what its writer probably meant."""

import pytest

from workbench.formats.cluster.file import load_cluster
from workbench.formats.job.reading import read_job


def notes_of(tmp_path, text, **flags):
    (tmp_path / "job.yaml").write_text(text)
    return read_job(None, str(tmp_path / "job.yaml"), flags).notes


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ("command: a\nenv: {PATH: '$HOME/bin:$PATH'}", """--setup 'export PATH="$HOME/bin:$PATH"'"""),
        ("command: a\nenv: [DATA=~/data]", """--setup 'export DATA="$HOME/data"'"""),
        ("command: a\nmem: 16", "Write 16G"),
        ("command: a\ngpu_mem: 24", "Write 24G"),
        ("name: a\ncommand: fit one \\\n  --lr 1", "`command: |`"),
        ("name: a\ncommand: fit “run 1”", 'fit "run 1"'),
        ("name: a\ncommand: fit —lr 1", "fit --lr 1"),
        ("command: a\ncollect: a.csv, b.csv", "collect: ['a.csv', 'b.csv']"),
        ("command: a\ncollect: out/*.{png,csv}", "collect: ['out/*.png', 'out/*.csv']"),
        ("name: a\ncommand: [SEED=1, fit]", "--env SEED=1 -- fit"),
        ("name: a\ncommand: [fit, '>', log]", "sh -c 'fit > log'"),
    ],
)
def test_the_note_names_the_line_and_what_to_write(tmp_path, text, advice):
    [note] = notes_of(tmp_path, text)
    assert "job.yaml, line 2" in note and advice in note


@pytest.mark.parametrize(
    "text",
    [
        "command: |\n  fit one \\\n    --lr 1\nmem: 512",
        "command: echo 'it’s “fine”' don’t\nmem: 16M",
        "command: [find, ., -exec, rm, '{}', ';']\nenv: {PRICE: 5$, OLD: a~}",
        "command: SEED=1 fit > log\ncollect: ['*.csv', 'b']",
    ],
)
def test_what_is_meant_as_written_gets_no_note(tmp_path, text):
    assert notes_of(tmp_path, text) == ()


def test_a_value_that_a_flag_replaces_gets_no_note(tmp_path):
    assert notes_of(tmp_path, "command: a\nmem: 16", mem="16G") == ()


def test_a_standalone_torchrun_on_several_nodes_is_pointed_out():
    assert "trains alone" in read_job(["torchrun", "--standalone", "fit.py"], None, {"nodes": 2}).notes[0]


def test_a_hosts_bare_sizes_are_pointed_out(tmp_path):
    (tmp_path / "lab.yaml").write_text("hosts:\n  - {name: a, mem: 64, gpus: 2, gpu_mem: 24}\n  - {name: b, mem: 8192}")
    small, sound = load_cluster(str(tmp_path / "lab.yaml")).hosts
    assert ["64G" in small.notes[0], "24G" in small.notes[1], sound.notes] == [True, True, ()]
