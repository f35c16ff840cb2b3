import os
import subprocess
import sys

import pytest

from workbench.formats.cluster.file import find_cluster
from workbench.formats.cluster.outline import find_outline, outline
from workbench.model.errors import InputError

needs_root = pytest.mark.skipif(os.getuid() != 0, reason="only root can give a file away")


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache/workbench"


@pytest.fixture
def file(tmp_path, cache):
    """A cluster file that has been read once."""
    path = tmp_path / "lab.yaml"
    path.write_text("hosts: [n1]\naccess: {group: lab, run_as: controller}\nnotify: {command: tell SECRET}\n")
    find_outline(str(path))
    return path


def assert_is_as_read(path):
    assert find_outline(str(path)) == find_outline(str(path)) == outline(find_cluster(str(path)))


def test_a_client_parses_an_unchanged_file_only_once(file):
    code = f"import sys, workbench; workbench.Client({str(file)!r}); sys.exit('yaml' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_the_cache_is_private_and_has_no_secret(file, cache):
    (kept,) = cache.iterdir()
    assert kept.stat().st_mode & 0o077 == 0
    assert "n1" in kept.read_text() and "SECRET" not in kept.read_text()


def test_a_change_shows_although_size_and_time_are_the_same(file):
    before = file.stat()
    file.write_text(file.read_text().replace("n1", "n2"))
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert [host.name for host in find_outline(str(file)).hosts] == ["n2"]


def test_a_file_that_breaks_or_goes_is_reported(file):
    file.write_text(file.read_text() + "retention: soon\n")
    with pytest.raises(InputError, match="line 4: retention"):
        find_outline(str(file))
    file.unlink()
    with pytest.raises(InputError, match="no such cluster file"):
        find_outline(str(file))


@pytest.mark.parametrize(("variable", "keys"), [("HOME", "state_dir: ~/state"), ("XDG_STATE_HOME", "")])
def test_it_follows_the_variables_that_paths_count_from(file, monkeypatch, variable, keys):
    monkeypatch.setenv("XDG_STATE_HOME", "/state")
    monkeypatch.setenv("XDG_CONFIG_HOME", "/config")
    file.write_text(f"hosts: [n1]\n{keys}")
    find_outline(str(file))
    monkeypatch.setenv(variable, "/elsewhere")
    assert find_outline(str(file)).state_dir.startswith("/elsewhere/")


def test_it_follows_a_link_that_now_leads_to_a_copy(file, tmp_path):
    link, copy = tmp_path / "link.yaml", tmp_path / "copy.yaml"
    copy.write_text(file.read_text())
    for target in (file, copy):
        link.unlink(missing_ok=True)
        link.symlink_to(target)
        assert_is_as_read(link)


@needs_root
def test_it_follows_the_owner_of_the_file(file):
    os.chown(file, 54321, -1)
    assert find_outline(str(file)).access.owner == "54321"


@needs_root
def test_what_another_user_cached_is_not_believed(file, cache):
    (kept,) = cache.iterdir()
    kept.write_text(kept.read_text().replace('"n1"', '"theirs"'))
    os.chown(kept, 54321, -1)
    assert_is_as_read(file)


@pytest.mark.parametrize("kept_bytes", [0, 17, 60])
def test_a_cache_that_was_cut_short_is_ignored(file, cache, kept_bytes):
    os.truncate(next(cache.iterdir()), kept_bytes)
    assert_is_as_read(file)


def test_it_works_where_nothing_can_be_cached(file, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(file))
    assert_is_as_read(file)


def test_the_cache_stays_small(file, cache):
    for number in range(60):
        file.write_text(f"hosts: [n{number}]")
        assert_is_as_read(file)
    assert len(list(cache.iterdir())) <= 16


def test_a_pipe_is_read_once(cache):
    reading, writing = os.pipe()
    os.write(writing, b"hosts: [n1]")
    os.close(writing)
    with open(reading):
        assert [host.name for host in find_outline(f"/dev/fd/{reading}").hosts] == ["n1"]
    assert not cache.exists()
