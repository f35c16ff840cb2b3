"""Whatever a task hands to the runner's parsers, they answer or refuse. `FUZZ_ROUNDS` sets the size of the run."""

import random
from contextlib import suppress

import msgspec
import pytest

from tests.unit.formats.test_fuzzing import ROUNDS, mutated
from workbench.model.metrics import Metrics
from workbench.runner import frames
from workbench.runner.batch import host_lists, pmi, srun_options
from workbench.runner.environments import indexes
from workbench.runner.tasks.metrics import Digest


def damaged(*texts):
    rng = random.Random(texts[0])
    return (mutated(rng.choice(texts), rng) for _ in range(2 * ROUNDS))


def test_the_controller_accepts_the_summary_of_any_lines_of_metrics():
    digest = Digest()
    for number, line in enumerate(damaged('{"step": 3, "loss": 0.5, "val": {"top": 1e-3, "ok": true}, "at": "x"}')):
        digest.add_line(line.encode())
        if number % 20 == 0:
            [(sent, _)] = frames.Decoder().feed(frames.encode(digest.summary()))
            msgspec.json.encode(msgspec.convert(sent, Metrics))
    assert 0 < digest.ignored < 2 * ROUNDS


def world_of_two():
    world, told = pmi.World([0, 1]), []
    world.tell = dict.fromkeys((0, 1), told.append)
    return world, told


def test_a_damaged_pmi_line_is_answered_or_ends_the_step():
    lines = "cmd=init pmi_version=1", "cmd=put kvsname=step key=a value=b", "cmd=get key=a", "cmd=abort exitcode=3"
    for line in damaged(*lines):
        world, told = world_of_two()
        world.heard(0, (text := line.encode().decode("latin-1")) + "\n")
        assert told or world.failure or not text.strip(), line


@pytest.mark.parametrize(
    ("text", "code"), [("cmd=abort exitcode=-1\n", 255), ("x" * (pmi.LONGEST_LINE + 1), 1)], ids=[0, 1]
)
def test_a_step_ends_on_an_abort_or_an_endless_line(text, code):
    world, _ = world_of_two()
    world.heard(0, text)
    assert world.failure[0] == code


def test_a_host_list_that_expands_comes_back_from_its_short_form():
    read = 0
    for text in damaged("gpu[01-03,7],big", "r[1-2]n[8-11] 10.0.0.1,a09,a10,a9"):
        with suppress(ValueError):
            names = host_lists.expand(text)
            read += 1
            assert host_lists.expand(host_lists.compress(names)) == names, text
    assert 0 < read < 2 * ROUNDS


def test_damaged_options_of_srun_are_read_or_refused():
    refused = 0
    for text in damaged("-lN2 -n 4 --tres-per-task=cpu=2,gres/gpu:1 -t 1-2:30 -K1 --cpu-bind=none -- fit"):
        try:
            options, _ = srun_options.parse(text.split(" "))
            srun_options.number(options, "ntasks", 1), srun_options.limit_s(options.get("time", "1"))
        except srun_options.Refusal:
            refused += 1
    assert 0 < refused < 2 * ROUNDS


@pytest.mark.parametrize(
    ("variable", "text"),
    [
        ("PIP_CONFIG_FILE", "[global]\nindex-url = https://example.org/simple\n"),
        ("UV_CONFIG_FILE", '[[index]]\nurl = "https://example.org/simple"\ndefault = true\n'),
    ],
)
def test_index_settings_are_read_however_they_were_saved_or_damaged(tmp_path, variable, text):
    def default(data):
        (tmp_path / "settings").write_bytes(data)
        return indexes.configured({"HOME": str(tmp_path), variable: str(tmp_path / "settings")})["default"]

    for data in (text.encode("utf-8-sig"), text.replace("\n", "  \r\n\r\n").encode(), b"# caf\xe9\n" + text.encode()):
        assert default(data) == "https://example.org/simple", data
    assert len({default(each.encode()) for each in damaged(text)}) > 1
