import os
from contextlib import closing

import pytest

from tests.package_index import PackageIndex


@pytest.fixture
def index(tmp_path, monkeypatch):
    """The submitter's own pip is set to use it, and nothing else."""
    for name in [name for name in os.environ if name.startswith(("PIP_", "UV_"))]:
        monkeypatch.delenv(name)
    with closing(PackageIndex(tmp_path / "index")) as index:
        monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
        monkeypatch.setenv("PIP_INDEX_URL", index.url)
        monkeypatch.setenv("UV_PYTHON_DOWNLOADS", "never")
        monkeypatch.setenv("UV_CACHE_DIR", str(tmp_path / "uv-cache"))
        yield index


@pytest.fixture
def lab(index, make_lab):
    """One host with no uv, behind a real sshd."""
    lab = make_lab(1, ssh=True)
    with open(lab.ssh.hosts["n1"].home / ".profile", "a") as profile:
        profile.write(f"export PIP_CONFIG_FILE={os.devnull} UV_PYTHON_DOWNLOADS=never\n")
    return lab
