"""A backup's index that was edited or damaged."""

import json
import random

import pytest

from tests.unit.formats.test_fuzzing import ROUNDS, check_survives, mutated
from workbench.controller.backups.folder import INDEX, read_index
from workbench.model.errors import InputError

FILE = {"kind": "key", "path": "/home/ada/.ssh/id", "digest": "a" * 64, "mode": 0o600}
KEYS = {"format": 1, "cluster": "lab", "store_id": "1", "made_at": "2030-01-01T00:00:00Z", "home": "/home/ada"}


def index(**changes):
    return json.dumps(KEYS | {"store": "b" * 64, "files": [FILE | changes]}, indent=1)


def test_it_gives_a_value_or_an_input_error(tmp_path):
    def read(text):
        (tmp_path / INDEX).write_text(text)
        return read_index(tmp_path)

    assert read("\ufeff" + index().replace("\n", "\r\n")) == read(index())
    rng = random.Random(0)
    check_survives(read, (mutated(index(), rng) for _ in range(ROUNDS)))


@pytest.mark.parametrize(
    ("key", "value"), [("mode", -1), ("mode", 2**40), ("path", ""), ("path", "/"), ("path", "/a\0")]
)
def test_what_could_not_be_put_back_is_refused_before_anything_is(tmp_path, key, value):
    (tmp_path / INDEX).write_text(index(**{key: value}))
    with pytest.raises(InputError, match=rf"backup.json is damaged: .*{key}"):
        read_index(tmp_path)
