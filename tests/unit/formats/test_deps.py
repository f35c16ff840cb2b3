"""What `--deps`, `--image` and .workbench.yaml read."""

import tomllib
from pathlib import Path

import pytest

from workbench import InputError
from workbench.client.staging.submission import prepare_submission
from workbench.formats.deps.reading import read_needs
from workbench.runner.environments import indexes

PROJECT = '[project]\nname = "a"\nversion = "1"\nrequires-python = ">=3.10"\ndependencies = ["numpy>=2"]\n'
LOCK = """version = 1
[[package]]
name = "a"
source = { virtual = "." }
[package.metadata]
requires-dist = [{ name = "numpy", specifier = ">=1" }]
"""


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(text if isinstance(text, bytes) else text.encode())


def request(command="true", file=None, **flags):
    return prepare_submission(command, file, flags, shared_disk=True).request


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("pyproject.toml", PROJECT),
        ("requirements.txt", "# pinned\n\nnumpy>=2 \\\n  --hash=sha256:00\n"),
        ("environment.yml", "dependencies:\n  - numpy>=2\n"),
        ("fit.py", '# /// script\n# dependencies = ["numpy>=2"]\n# ///\n'),
    ],
)
def test_a_file_saved_on_windows_reads_as_a_clean_one(tmp_path, name, text, encoding):
    write({name: text})
    clean = read_needs(str(tmp_path / name)).texts
    write({name: text.replace("\n", "\r\n").encode(encoding)})
    assert read_needs(str(tmp_path / name)).texts == clean
    assert "numpy>=2" in str(clean)


@pytest.mark.parametrize(
    ("files", "reason"),
    [
        ({}, "holds no file that --deps reads"),
        ({"pyproject.toml": "[project"}, "not valid TOML"),
        ({"pyproject.toml": '[project]\ndependencies = "numpy"'}, "must be a list"),
        ({"pyproject.toml": PROJECT + "[tool.uv]\nindex = 3"}, "wrong type"),
        ({"pyproject.toml": PROJECT.replace(">=3.10", "3.10")}, "requires-python"),
        ({"pyproject.toml": PROJECT, ".python-version": "3.9"}, "asks for Python 3.9"),
        ({"pyproject.toml": PROJECT, "uv.lock": LOCK}, "out of date: it lacks numpy>=2"),
        ({"pyproject.toml": '[tool.poetry.dependencies]\nnumpy = "*"'}, "does not list its dependencies"),
        ({"requirements.txt": "a\nnumpy=2"}, "requirements.txt, line 2: .* is not a requirement"),
        ({"requirements.txt": "-r gone.txt"}, "line 1: .*gone.txt: no such file"),
        ({"requirements.txt": "-e ../gone"}, "no such file or folder"),
        ({"environment.yml": "dependencies: [a]\nchannels: ['https://localhost/t/abc/x']"}, "holds a token"),
    ],
)
def test_what_cannot_be_built_is_refused_with_its_cause(tmp_path, files, reason):
    write(files)
    with pytest.raises(InputError, match=reason):
        read_needs(str(tmp_path))


def test_a_project_file_that_only_sets_up_tools_gives_way_to_the_requirements(tmp_path):
    write({"pyproject.toml": "[tool.ruff]", "requirements.txt": "-r more.txt", "more.txt": "-r more.txt\nnumpy"})
    assert read_needs(str(tmp_path)).texts == {"requirements.txt": "numpy\n"}


def test_passwords_are_taken_out_of_a_projects_indexes(tmp_path):
    write(
        {"pyproject.toml": PROJECT + '[[tool.uv.index]]\nname = "own"\nurl = "https://ada:p%40ss@localhost:8/simple"'}
    )
    needs = read_needs(str(tmp_path))
    assert tomllib.loads(needs.texts["pyproject.toml"])["tool"]["uv"]["index"][0]["url"] == "https://localhost:8/simple"
    assert needs.logins == {"localhost": ("ada", "p@ss")}


def test_uvs_own_settings_go_before_pips(tmp_path):
    write({".config/pip/pip.conf": "[global]\nindex_url = http://localhost/pip\ntrusted-host = localhost"})
    env = {"HOME": str(tmp_path)}
    assert indexes.configured(env)["default"] == "http://localhost/pip"
    write({".config/uv/uv.toml": '[[index]]\nurl = "http://localhost/uv" # ours\ndefault = true\n'})
    assert (indexes.configured(env)["default"], indexes.configured(env)["trusted"]) == (
        "http://localhost/uv",
        ["localhost"],
    )


@pytest.mark.parametrize("image", ["-v", "Python", "a b", "gone.sif", "./notes.tar", "./"])
def test_what_is_no_image_is_refused(image):
    write({"notes.tar": "text"})
    with pytest.raises(InputError, match="image"):
        request(image=image)


def test_defaults_lie_under_job_files_scripts_and_flags(monkeypatch):
    write({".git/HEAD": "", ".workbench.yaml": "cpus: 3\nmem: 1G\nimage: tiny\nenv: {A: default, B: default}"})
    write(
        {"sub/job.yaml": "command: x\ncpus: 5", "sub/job.sh": "#!/bin/sh\n#SBATCH -c 6\n#SBATCH --export=ALL,A=own\n"}
    )
    monkeypatch.chdir("sub")
    assert (request().cpus_milli, request().image.name) == (3000, "tiny")
    assert request(env={"A": "flag"}, image="").env == {"A": "flag", "B": "default"}
    assert request(image="").image is None
    assert request(None, "job.yaml").cpus_milli == 5000
    script = request(None, "job.sh")
    assert (script.cpus_milli, script.mem_mb, script.env) == (6000, 1024, {"A": "own", "B": "default"})
    assert request(no_defaults=True).cpus_milli is None


def test_defaults_are_not_looked_for_above_a_repository_or_a_plain_folder(monkeypatch):
    write({".workbench.yaml": "command: x", "plain/a": "", "repository/.git": ""})
    with pytest.raises(InputError, match="hold no command"):
        request()
    for folder in ("plain", "../repository"):
        monkeypatch.chdir(folder)
        assert request().command == "true"
