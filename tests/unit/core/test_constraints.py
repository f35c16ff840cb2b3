import json
from pathlib import Path

import pytest

from tests.unit.core.harness import Sim
from workbench.model.constraints import allows, fields_of, make_constraint
from workbench.model.errors import InputError, Refused

CASES = json.loads((Path(__file__).parent / "constraints.json").read_text())


def fields(host):
    attributes = host["attributes"]
    numeric = [name for name, value in attributes.items() if not isinstance(value, str)]
    return fields_of(host["hostname"], {name: str(value) for name, value in attributes.items()}, numeric)


def racks(layout):
    sim = Sim()
    for number, rack in enumerate(layout, 1):
        sim.add_host(f"n{number}", attributes={"rack": rack})
    return sim


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["about"])
def test_case(case):
    placed = [fields(host) for host in case["placed"]]
    assert allows(make_constraint(*case["constraint"]), fields(case["candidate"]), placed) == case["allowed"]


@pytest.mark.parametrize(
    "parts",
    [("a", "NEAR"), ("a", "UNIQUE", "x"), ("a", "LIKE"), ("a", "LIKE", "("), ("a", "MAX_PER", "0"), ("a", "IS", "x y")],
)
def test_a_constraint_with_no_meaning_is_refused(parts):
    with pytest.raises(InputError):
        make_constraint(*parts)


def test_a_pattern_that_would_backtrack_for_ever_is_answered():
    assert not allows(make_constraint("hostname", "LIKE", "(a+)+b"), fields_of("a" * 200, {}))


def test_features_are_listed_words_values_or_true_attributes():
    host = fields_of("n1", {"features": "ib, nvme", "gpu": "a100", "fast": "true", "slow": "false"})
    answers = [
        allows(make_constraint("features", "HAS", wanted), host) for wanted in ("nvme", "v100|a100", "fast", "slow")
    ]
    assert answers == [True, True, True, False]


def test_a_gang_finds_the_rack_that_can_take_all_of_it():
    sim = racks("abb")
    job = sim.submit(nodes=2, constraints=(make_constraint("rack", "CLUSTER"),))
    assert sim.hosts_of(job) == {"n2": 1, "n3": 1}
    with pytest.raises(Refused, match="rack:UNIQUE"):
        sim.submit(nodes=3, constraints=(make_constraint("rack", "UNIQUE"),))


def test_the_tasks_of_an_array_count_as_each_others_peers():
    sim = racks("aab")
    job = sim.submit(array="0-3", constraints=(make_constraint("rack", "UNIQUE"),))
    assert sim.hosts_of(job) == {"n1": 1, "n3": 1}
    sim.finish(job, 1)
    assert sim.running(job) == [0, 2]
