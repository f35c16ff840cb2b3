"""Clocks that differ, change with the season, or are stepped."""

import json
from datetime import UTC, datetime, timedelta

import pytest

from tests.lab import until

SHIFTED_CLOCK = """import pathlib, time
real, shift = time.time, pathlib.Path(__file__).with_name("shift")
time.time = lambda: real() + int(shift.readlink().name)
"""


def last_sunday(month):
    last = datetime(datetime.now(UTC).year + 1, month, 31)
    return last - timedelta(days=(last.weekday() + 1) % 7)


@pytest.mark.parametrize(("month", "until_hours"), [(3, 11), (10, 13)])
def test_a_booking_across_a_clock_change_keeps_its_length(make_lab, month, until_hours):
    lab, sunday = make_lab({"n1": {"transport": "simulated"}}), last_sunday(month)

    def hours(*end):
        start = f"{sunday - timedelta(days=1):%Y-%m-%d}T20:00"
        booked = lab.wb("reserve", "--json", "--at", start, *end, env={"TZ": "Europe/Berlin"})
        lease = json.loads(booked.out)
        return (datetime.fromisoformat(lease["end"]) - datetime.fromisoformat(lease["start"])) / timedelta(hours=1)

    assert (hours("--for", "12h"), hours("--until", f"{sunday:%Y-%m-%d}T08:00")) == (12, until_hours)


@pytest.mark.slow
@pytest.mark.parametrize(("step_s", "words"), [(2 * 86400, "behind"), (-2 * 86400, "ahead of")])
def test_a_step_of_the_controllers_clock_spares_running_tasks_and_doctor_names_the_skew(make_lab, step_s, words):
    lab = make_lab({"n1": {"cpus": 3}})
    (lab.scratch / "sitecustomize.py").write_text(SHIFTED_CLOCK)  # A runner's Python is isolated, and skips it.
    (lab.scratch / "shift").symlink_to("0")
    shifted = {"PYTHONPATH": str(lab.scratch)}
    assert lab.wb("up", env=shifted).status == 0
    jobs = [lab.until_state(lab.client.submit(lab.gate(), **flags), "running") for flags in ({}, {"time": "1h"})]
    assert not any("clock" in finding.message for finding in lab.client.doctor())

    (lab.scratch / "next").symlink_to(str(step_s))
    (lab.scratch / "next").replace(lab.scratch / "shift")
    assert lab.wait(lab.client.submit(["true"], time="1h")).state == "succeeded"
    lab.kill_controller()
    assert lab.wb("up", env=shifted).status == 0
    [warning] = [finding.message for finding in lab.client.doctor() if "clock" in finding.message]
    assert f"s {words} the controller's" in warning and "timedatectl" in warning
    limited = lab.client.submit(["sleep", "600"], time="1s")
    assert lab.wait(limited).state == "timed_out"

    lab.open_gate()
    assert [lab.wait(job).state for job in jobs] == ["succeeded"] * 2
    tasks = until(lambda: [task for job in jobs for task in lab.client.tasks(job.id)])
    assert all(task.attempt == 1 and task.ended_at >= task.started_at for task in tasks)
