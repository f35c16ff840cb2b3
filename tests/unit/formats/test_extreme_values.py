"""Huge, tiny and odd values, sent to a real controller: each works or is refused, and the controller goes on."""

import math
from functools import partial

import pytest

from workbench import InputError, WorkbenchError

NUMBERS = (-1, 0, 2**31, 2**40, 2**63 - 1, 2**63, 10**30, 1e-9, 1e300, math.nan, math.inf)
WORDS = ("", "nan", "9" * 5000, "1.99999999999999999999", "\u00b2", "\0", "\udc80", "100000d", "36500d", "1024P")
TIMES = ("9999-12-31T23:59", "9998-12-01T00:00", "0001-01-01T00:00", "1970-01-01T00:00Z", "+36500d")
OBJECTS = (None, True, b"x", [[1]], {"a": 1}, object())
VALUES = (*NUMBERS, *WORDS, *TIMES, *OBJECTS)
JOB_KEYWORDS = "cpus mem gpus gpu_mem nodes array time nice retries after in_ name role host env workdir constraint"


def keyword(method, name, *arguments, **keywords):
    return f"{method.__name__}({name}=)", lambda value: method(*arguments, **keywords | {name: value})


def calls(client, job, lease):
    submit, app = partial(keyword, client.submit), {"id": "/a", "cmd": "sleep 60", "instances": 0}
    yield from (submit(name, ["true"]) for name in JOB_KEYWORDS.split())
    yield from (submit(name, ["true"], time="36500d", cpus=0.001) for name in ("at", "deadline"))
    yield from (keyword(client.sbatch, name, wrap="true") for name in ("begin", "time", "dependency", "priority"))
    yield from (keyword(client.reserve, name, at="+2h", for_="1h", cpus=0.001) for name in ("at", "for_", "name"))
    yield keyword(client.reserve, "until", at="+1h", cpus=0.001)
    yield from (keyword(client.modify, name, job) for name in ("time", "nice", "mem"))
    yield from (keyword(client.read_log, name, job) for name in ("attempt", "offset", "limit"))
    yield from (keyword(client.events, name) for name in ("job", "limit"))
    yield from (keyword(client.usage, name) for name in ("since", "until"))
    yield keyword(client.gc, "older_than", dry_run=True)
    yield keyword(client.changes, "tasks_of", timeout=0)
    yield keyword(client.changes, "cursor", timeout=0)
    yield keyword(client.lease_extend, "duration", lease)
    yield keyword(client.lease_extend, "id", duration="1h")
    yield "wait(timeout=)", lambda value: client.wait(1, timeout=value)
    for name in ("instances", "mem", "backoffSeconds", "taskKillGracePeriodSeconds"):
        yield f"service_apply({name})", lambda value, name=name: client.service_apply(app | {name: value}, dry_run=True)
    for name in ("show", "why", "tasks", "logs", "cancel", "hold", "retry", "lease_cancel", "drain", "service_remove"):
        yield name, getattr(client, name)


@pytest.mark.slow
def test_every_extreme_value_works_or_is_refused_with_a_reason(make_lab):
    lab = make_lab({"n1": {"transport": "simulated", "cpus": 64}})
    client = lab.client
    client.cancel(client.submit(["true"], hold=True).id)
    job, lease = client.submit(["true"], hold=True).id, client.reserve(at="+1h", for_="1m", cpus=0.001).id
    faults, accepted = [], 0
    for name, call in calls(client, job, lease):
        for value in VALUES:
            try:
                result = call(value)
                if hasattr(result, "__next__"):
                    list(result)
                accepted += 1
            except Exception as error:
                if not isinstance(error, WorkbenchError) or "hit a fault" in str(error):
                    faults.append(f"{name} with {value!r:.30}: {error!r:.150}")
    assert not faults, "\n".join(faults)
    assert accepted > 50
    with pytest.raises(InputError, match="16 MiB"):
        client.submit(["echo", *["x" * 2**16] * 300])
    with pytest.raises(InputError, match="The name has 1,025 characters"):
        client.reserve(at="+1h", for_="1m", name="x" * 1025)

    jobs = client.jobs(all=True)
    for each in jobs:
        client.why(each.id)
    for command in ("jobs", "leases"):
        assert lab.wb(command, "--all").status == 0
    client.down()
    client.up()
    assert [each.id for each in client.jobs(all=True)] == [each.id for each in jobs]
    assert "Traceback" not in (lab.state_dir / "controller.log").read_text()
