"""Content of which only a part has arrived."""

import hashlib
import os

import pytest

from workbench.runner.files import content
from workbench.runner.records import Folder

DIGEST = hashlib.sha256(b"headtail").hexdigest()


@pytest.fixture
def store(tmp_path):
    store = content.ContentStore(Folder(str(tmp_path)))
    store.put([(DIGEST, 0, 4, False)], b"head")
    return store


def test_a_part_that_was_deleted_never_becomes_content(store, tmp_path):
    (tmp_path / "content/incoming" / DIGEST).unlink()
    with pytest.raises(ValueError, match="earlier part"):
        store.put([(DIGEST, 4, 4, True)], b"tail")
    assert not list(tmp_path.glob(f"**/{DIGEST}"))


def test_a_copy_that_was_given_up_leaves_nothing(store, tmp_path, monkeypatch):
    store.keep_reserve()
    assert os.listdir(tmp_path / "content/incoming") == [DIGEST]
    monkeypatch.setattr(content, "_GIVEN_UP_S", 0)
    store.keep_reserve()
    assert os.listdir(tmp_path / "content/incoming") == []
