"""Content and records of which only a part was written."""

import hashlib
import os

import pytest

from workbench.runner import processes
from workbench.runner.files import content, gc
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


def test_gc_clears_a_record_that_a_full_disk_left_unfinished(store, tmp_path):
    folder = Folder(str(tmp_path))
    folder.create()
    (tmp_path / "attempts/1.0.1.record").touch()
    folder.claim({"key": "2.0.1", "state": "starting", "boot": processes.boot_id()})
    folder.claim({"key": "3.0.1", "state": "starting", "boot": "an earlier one"})
    assert len(gc.clear(folder, store, ["1", "2", "3"], [], 0, False)["problems"]) == 1
    assert os.listdir(tmp_path / "attempts") == ["2.0.1.record"]
