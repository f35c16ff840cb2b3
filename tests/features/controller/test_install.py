"""Install outside the checkout. Dependencies are borrowed from this environment, so no network is needed."""

import json
import os
import shutil
import site
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

CHECKOUT = Path(__file__).resolve().parents[3]
SOURCES = ["pyproject.toml", "README.md", ".gitignore", "workbench", "themes", "sample_clusters"]
FIND_DATA = """
import json
from workbench.bundled import bundled_folder
print(json.dumps({name: str(bundled_folder(name)) for name in ("themes", "sample_clusters")}))
"""


def call(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def files_in(folder):
    return {path.relative_to(folder) for path in folder.rglob("*.*") if "__pycache__" not in path.parts}


def built_wheel(folder):
    call(sys.executable, "-m", "hatchling", "build", "--target", "wheel", "--directory", folder, cwd=CHECKOUT)
    return next(folder.glob("*.whl"))


def git_url(folder):
    """A repository of the working tree, so that changes that are not committed yet are tested too."""
    if not shutil.which("git"):
        pytest.skip("git is missing")
    call("git", "init", "--quiet", folder)
    git = ["git", f"--git-dir={folder}/.git", f"--work-tree={CHECKOUT}"]
    call(*git, "add", *SOURCES, cwd=CHECKOUT)
    call(*git, "-c", "user.name=test", "-c", "user.email=test@localhost", "commit", "--message", "Copy", cwd=CHECKOUT)
    return f"git+file://{folder}"


@pytest.mark.parametrize("source", [built_wheel, git_url])
def test_an_installed_copy_runs_a_job_over_ssh_and_finds_its_data(make_lab, tmp_path, source):
    lab = make_lab(ssh=True)
    lab.env.pop("PYTHONPATH", None)
    prefix = tmp_path / "venv"
    venv.create(prefix, symlinks=True)
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": prefix}))
    # A folder named in a .pth file has its own .pth files ignored, so the editable checkout stays out of sight.
    (packages / "borrowed.pth").write_text(os.linesep.join(site.getsitepackages()))
    python = prefix / "bin/python"
    offline = ["--no-index", "--no-deps", "--no-build-isolation", "--no-compile", "--disable-pip-version-check"]
    call(python, "-m", "pip", "install", "--ignore-installed", *offline, source(tmp_path / "source"))

    for name, found in json.loads(call(python, "-c", FIND_DATA, env=lab.env)).items():
        assert Path(found).is_relative_to(packages.resolve())
        assert files_in(Path(found)) == files_in(CHECKOUT / name) != set()
    (lab.project / "job.py").write_text("print(6 * 7)")
    assert lab.wb("run", "--", "python3", "job.py", program=[prefix / "bin/workbench"]).out == "42\n"
    assert lab.wb("down", program=[prefix / "bin/wb"]).status == 0
