"""Grids and tables of parameters: how they are read, and how their values reach a program."""

import os
import subprocess

import pytest

from workbench.formats.job.placeholders import fill_command
from workbench.formats.job.reading import read_job
from workbench.model.errors import InputError
from workbench.model.sweep import folder_name, variable

AWKWARD = "a b'c\"d $(echo no) `echo no` \\ * {x}\n;"


def sweep(command="fit", **flags):
    request = read_job(command, None, flags).request
    return [request.parameters(index) for index in range(request.combinations)]


def test_the_last_grid_varies_fastest_and_values_stay_as_typed():
    assert sweep(grid=["lr=1e-3,0.10", "seed=08-10:2"]) == [
        {"lr": lr, "seed": seed} for lr in ("1e-3", "0.10") for seed in ("08", "10")
    ]


def test_a_job_file_keeps_its_values_as_text(tmp_path):
    (tmp_path / "job.yaml").write_text("command: fit\ngrid:\n  a: [1.10, no, 'x,y']\n  b: 0-1\n")
    request = read_job(None, str(tmp_path / "job.yaml"), {}).request
    assert [request.parameters(index)["a"] for index in (0, 2, 4)] == ["1.10", "no", "x,y"]


def test_a_million_combinations_are_not_listed():
    request = read_job("fit {a} {b}", None, {"grid": ["a=0-999", "b=0-999"], "array": "%8"}).request
    assert (request.array.ranges, request.array.throttle) == (((0, 1_000_000, 1),), 8)
    assert not any(axis.values for axis in request.grid)
    assert request.parameters(999_998) == {"a": "999", "b": "998"}


@pytest.mark.parametrize(
    "data",
    [
        b'lr,name\n0.10,"a,b"\n007,\xc3\xa9\n',
        b'\xef\xbb\xbflr,name\r\n0.10,"a,b"\r\n\r\n007,\xc3\xa9\r\n,\r\n',
        b"sep=;\nlr;name;;\n0.10;a,b;;\n007;\xc3\xa9;;",
        b'lr, name\n0.10, "a,b"\n007, \xc3\xa9\n',
        "lr\tname\r\n0.10\ta,b\r\n007\té\r\n".encode("utf-16"),
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, data):
    (tmp_path / "p.csv").write_bytes(data)
    assert sweep(params=tmp_path / "p.csv") == [{"lr": "0.10", "name": "a,b"}, {"lr": "007", "name": "é"}]


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ({"grid": "lr"}, "has no values"),
        ({"grid": "a b=1"}, "cannot name a parameter"),
        ({"grid": "a=5-1"}, "is empty"),
        ({"grid": ["a=1", "A=2"]}, "have one name"),
        ({"grid": ["a=0-1000", "b=0-999"]}, "1,001,000 combinations"),
        ({"grid": "a=1,2", "array": "0-9"}, "makes its own array"),
        ({"grid": "a=1,2", "nodes": 2}, "cannot be combined"),
        ({"array": "%2"}, "only limits a sweep"),
        ({"params": "a,b\n1,2\n3\n"}, "line 3: this has no value for b"),
        ({"params": "a,b\n1,2,3\n"}, "line 2: '3' is in column 3"),
        ({"params": "0.1,2\n3,4\n"}, "line 1: the first line names"),
        ({"params": 'a\n"1\n'}, "this is not CSV"),
        ({"params": "a,b\n"}, "a line of values"),
    ],
)
def test_bad_sweeps_are_refused(tmp_path, flags, words):
    if "params" in flags:
        (tmp_path / "p.csv").write_text(flags["params"])
        flags = {"params": tmp_path / "p.csv"}
    with pytest.raises(InputError, match=words):
        sweep(**flags)


def test_an_unused_parameter_and_a_range_in_a_list_get_notes():
    first, second = read_job("fit {a} ${b} $WORKBENCH_PARAM_C", None, {"grid": ["a=0-4,7", "b=1", "c=1"]}).notes
    assert "the text 0-4" in first and "does not use {b}. " in second


@pytest.mark.parametrize(
    "script",
    [
        "printf %s {x}",
        'printf %s "{x}"',
        "printf %s '{x}'",
        'printf %s "$(printf %s {x})"',
        "# don't\nprintf %s {x}",
        ": \\' \"it's\"; printf %s {x}",
        "head -c -1 <<END\n{x}\nEND",
        "head -c -1 <<'END'\n{x}\nEND\n",
        "cat >/dev/null <<END\nit's\nEND\nprintf %s {x}",
    ],
)
@pytest.mark.parametrize("value", [AWKWARD, "", "0.10"])
def test_a_shell_passes_a_value_on_as_text_wherever_it_stands(script, value):
    for words in (
        ["bash", "-c", fill_command(script, {"x": value})],
        fill_command(["sh", "-ec", script], {"x": value}),
    ):
        assert subprocess.check_output(words, env=os.environ | {variable("x"): value}, text=True) == value


def test_other_braces_stay():
    assert fill_command(["awk", "{print}", "{}", "{{x}}", "--x={x}"], {"x": "{y}", "y": "1"})[1:] == [
        *("{print}", "{}", "{{y}}", "--x={y}")
    ]
    assert fill_command("echo ${x} {x} {z}", {"x": "1"}) == "echo ${x} 1 {z}"


def test_a_folder_is_named_by_index_and_parameters():
    assert folder_name(3, {"lr": "0.1", "data": "../a b"}) == "3-lr=0.1,data=.._a_b"
    assert folder_name(3, {}) == "3" and len(folder_name(3, {"a": "é" * 999}).encode()) < 130
