"""What `workbench simulate` prints."""

import csv
import io
import json
import sys
from pathlib import Path

import pytest

from tests.unit.simulator.traces import lease, workload
from workbench.cli.main import execute

ROOT = Path(__file__).parents[3]
TWO = [lease(0, 600)] * 2


@pytest.fixture
def run(tmp_path, capsys):
    def run(*flags, leases=TWO):
        (tmp_path / "trace.lwf").write_text(workload(*leases))
        status = execute(["simulate", str(tmp_path / "trace.lwf"), "--site", "1x1", *flags])
        return status, *capsys.readouterr()

    return run


def test_json_has_the_summary_and_every_segment(run):
    status, out, err = run("--set", "shutdown_time=30s", "--json")

    summary, leases = json.loads(out)["summary"], json.loads(out)["leases"]
    assert (status, err) == (0, "")
    assert (summary["done"], summary["rejected"], summary["mean_wait_s"], summary["preemptions"]) == (2, 0, 315, 0)
    assert (summary["mean_bounded_slowdown"], summary["utilisation"]) == pytest.approx((1.525, 1200 / 1260))
    assert leases[1]["segments"][0] == {"kind": "run", "start": 630, "end": 1230}


def test_the_manual_shows_what_its_example_prints(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    assert execute(["simulate", str(ROOT / "sample_clusters/gpu-lab/friday.lwf")]) == 0
    out = capsys.readouterr().out
    assert "Timeline" in out
    assert out in (ROOT / "docs/topics/simulator.md").read_text()


def test_compare_sets_results_side_by_side(run):
    flag = ("--compare", "shutdown_time=0s,30s")
    assert "Mean wait 300.0 s 315.0 s" in " ".join(run(*flag)[1].split())
    assert [each["summary"]["mean_wait_s"] for each in json.loads(run(*flag, "--json")[1])] == [300, 315]
    assert [row["shutdown_time"] for row in csv.DictReader(io.StringIO(run(*flag, "--csv")[1]))] == ["0s", "30s"]


def test_csv_keeps_a_formula_as_text(run):
    (row,) = csv.DictReader(io.StringIO(run("--csv", leases=[lease(0, 60, user="=1+1")])[1]))
    assert (row["user"], row["segments"]) == ("'=1+1", "run:0-60 shutdown:60-70")


def test_rejections_and_skipped_entries_are_explained(run):
    status, out, err = run(leases=[lease(0, 60, 2), lease(0, 0)])
    assert status == 0
    assert "Lease 1: This could never run" in out
    assert "skipped 1 (line 7): the lease asks for no time" in err


def test_progress_shows_on_a_terminal_alone(run, monkeypatch):
    leases = [lease(0, 60)] * 201
    assert run(leases=leases)[2] == ""
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    assert "of 201 leases" in run(leases=leases)[2]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--set", "backfiling=off"], "Did you mean 'backfilling'"),
        (["--set", "order"], "needs a key and a value"),
        (["--set", "shutdown_time=30"], "has no unit"),
        (["--compare", "order=fifo"], "two or more values"),
        (["--json", "--csv"], "not both"),
    ],
)
def test_bad_flags_are_refused_before_anything_runs(run, flags, cause):
    status, out, err = run(*flags)
    assert (status, out) == (2, "")
    assert cause in err
