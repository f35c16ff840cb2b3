"""What a supervisor makes of a task's metrics file."""

import json
import os
from itertools import pairwise

import msgspec
import pytest

from workbench.model.metrics import Metrics, joined
from workbench.runner.tasks import metrics


@pytest.fixture
def path(tmp_path):
    return tmp_path / "metrics"


def summary_of(path, data):
    path.write_bytes(data)
    return msgspec.convert(metrics.MetricsFile(str(path)).finish(), Metrics)


def test_garbage_costs_only_its_own_lines(path):
    junk = [b"\xff\xfe\0", b"[1]", b"{" * 30_000, b'{"a":' * 5000, b'{"a": "%s"}' % (b"x" * 400_000), b'{"half": ']
    odd = b'{"loss": NaN, "big": 1%s, "val": {"acc": 0.5}, "text": "\\ud800", "list": [1]}' % (b"0" * 400)
    found = summary_of(path, b"\n".join([b'{"loss": 1, "kept": true}\r', *junk, odd, b"", b'{"last": 2}']))
    assert found.last == {"loss": None, "kept": True, "big": None, "val.acc": 0.5, "text": "?", "last": 2}
    assert found.ignored == len(junk)


def test_half_a_line_waits_for_its_rest_and_a_rewritten_file_is_read_anew(path):
    reader = metrics.MetricsFile(str(path))
    path.write_text('{"a": 1}\n{"a":')
    assert reader.look()["last"] == {"a": 1}
    path.write_text('{"a": 1}\n{"a": 2}\n')
    assert reader.look()["last"] == {"a": 2}
    path.write_text('{"a": 3, "b": "longer than before"}\n')
    assert reader.finish()["last"] == {"a": 3, "b": "longer than before"}


def test_a_pipe_in_place_of_the_file_is_not_waited_for(path):
    os.mkfifo(path)
    assert metrics.MetricsFile(str(path)).finish() is None


def test_the_history_is_even_and_bounded_and_has_both_ends(path):
    found = summary_of(path, b"".join(b'{"step": %d, "loss": %d}\n' % (2 * n, n) for n in range(5001)))
    curve = found.history["loss"]
    assert (curve[0], curve[-1], found.axis) == ((0, 0), (10_000, 5000), "step") and 100 <= len(curve) <= 200
    assert len({later[0] - earlier[0] for earlier, later in pairwise(curve[:-1])}) == 1


def test_keys_and_points_have_a_bound_in_all(path):
    line = json.dumps({f"k{n}": n for n in range(150)}).encode() + b"\n"
    found = summary_of(path, line * 100)
    assert len(found.last) == metrics.MOST_KEYS and found.ignored == 100
    assert sum(map(len, found.history.values())) <= metrics.MOST_POINTS


def test_of_a_flood_the_end_is_read(path):
    found = summary_of(path, b'{"early": 1}\n' + b'{"n": 1}\n' * 2_000_000 + b'{"n": 2}\n')
    assert found.last == {"n": 2} and found.ignored == 1


def test_resumed_attempts_make_one_curve():
    part = Metrics({"a": 1}, {"a": [(n, n) for n in range(150)]}, lines=150)
    whole = joined([part, Metrics({"b": 2}), part])
    assert whole.last == {"a": 1, "b": 2}
    assert len(whole.history["a"]) == 200 and whole.history["a"][-1] == (299, 149)
