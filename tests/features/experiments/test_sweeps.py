"""Sweeps and their results, over sshd."""

import csv
import io
import json

import pytest

from tests.lab import until

REPORT = 'echo \'{"step": 1, "loss": {loss}, "note": "=1+1"}\' >> $WORKBENCH_METRICS'


def test_a_sweep_gives_each_task_its_values_and_shows_them(common_lab):
    lab, odd = common_lab, "$(false) 'a b'"
    script = 'echo "$1|$TAG|$WORKBENCH_PARAM_LR" | tee out'
    flags = ["--grid", "lr=1e-3,0.10", "--grid", f"x={odd}", "--env", "TAG=run-{lr}"]
    job = int(lab.wb("submit", *flags, "--", "sh", "-c", script, "sh", "{x}{y}").out)
    assert lab.wait(job).options == {"grid": ["lr=1e-3,0.10", f"x={odd}"]}
    assert lab.log(job).splitlines()[1] == f"[1 lr=0.10 x={odd}] {odd}{{y}}|run-0.10|0.10"
    assert "lr=1e-3" in lab.wb("tasks", job).out
    assert lab.client.collect(job) == ["0-lr=1e-3,x=__false___a_b_/out", "1-lr=0.10,x=__false___a_b_/out"]


def test_results_are_sorted_and_text_stays_text_in_csv(common_lab):
    lab = common_lab
    job = lab.wait(lab.client.submit(REPORT, grid="loss=10,NaN,9,oops")).id
    rows = json.loads(lab.wb("results", job, "--sort", "metrics.loss", "--json").out)
    assert [(row["index"], row["metrics"].get("loss", "-")) for row in rows] == [(2, 9), (0, 10), (1, None), (3, "-")]
    status, out, err = lab.wb("results", job, "--sort=-metrics.loss", "--csv")
    header, first, *_ = csv.reader(io.StringIO(out))
    assert dict(zip(header, first, strict=True)) == {
        "index": "0",
        "task": f"{job}.0",
        "state": "succeeded",
        "loss": "10",
        "step": "1",
        "metrics.loss": "10",
        "note": "'=1+1",
    }
    assert status == 0 and f"1 line of metrics, as in task {job}.3" in err


@pytest.mark.slow
def test_metrics_arrive_while_it_runs_and_outlive_a_crash_and_gc(make_lab):
    lab = make_lab(ssh=True)
    say = 'echo \'{{"step": {0}, "loss": 0.{0}}}\' >> $WORKBENCH_METRICS'.format
    job = lab.client.submit(f"{say(1)}; {lab.gate()}; {say(2)}; touch {lab.scratch}/over").id
    until(lambda: lab.client.results(job)[0].metrics == {"step": 1, "loss": 0.1})
    lab.kill_controller()
    lab.open_gate()
    until((lab.scratch / "over").exists)
    lab.wait(job)
    assert lab.client.gc(older_than=0).jobs == [job]
    lab.kill_controller()
    assert lab.client.metric_history(job)[0].series == {"loss": [(1, 0.1), (2, 0.2)]}


def test_a_simulated_host_makes_up_a_falling_curve(make_lab):
    lab = make_lab({"sim": {"transport": "simulated"}})
    job = lab.wait(lab.client.submit("sleep 0.01", grid="lr=0.1,0.01")).id
    first, second = (each.series["loss"] for each in lab.client.metric_history(f"{job}.0", f"{job}.1", keys="loss"))
    assert first != second and first[-1][1] < first[0][1] / 2
