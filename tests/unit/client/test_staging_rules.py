import json
import os
import shutil
import subprocess

import pytest

from workbench.client.output.download import temporary_name
from workbench.client.staging.submission import prepare_submission
from workbench.model.errors import InputError


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    folder = tmp_path / "project"
    folder.mkdir()
    monkeypatch.chdir(folder)
    monkeypatch.setenv("HOME", str(tmp_path))
    return folder


def make(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def prepare(command=("true",), shared_disk=False, **flags):
    return prepare_submission(command, None, flags, shared_disk=shared_disk)


def manifest(submission):
    return {entry["path"]: entry for entry in json.loads(submission.contents[-1].source)}


@pytest.mark.skipif(not shutil.which("git"), reason="git is the reference for .gitignore")
def test_a_folder_is_staged_as_git_would_list_it(project):
    names = "a.log keep.log top sub/top sub/b.log sub/c.tmp build/x build/keep data/x data/keep deep/x deep/keep d/f/y"
    rules = "*.log\r\n!keep.log\n/top\nbuild/\n!build/keep\ndata/*\n!data/keep\ndeep/**\n!deep/keep\n!\nf/\n!d/\n"
    make(project, dict.fromkeys([*names.split(), "d/z.log"], "") | {".gitignore": rules})
    make(project, {"sub/.gitignore": "!b.log\n*.tmp\n"})
    environment = {"PATH": os.environ["PATH"], "HOME": str(project)}
    subprocess.run(["git", "init", "-q"], check=True, env=environment)
    listed = subprocess.check_output(["git", "ls-files", "-o", "--exclude-standard"], text=True, env=environment)

    staged = manifest(prepare(stage="."))

    assert {path for path, entry in staged.items() if entry["kind"] == "file"} == set(listed.split())


def test_rules_from_above_apply_unless_the_named_path_is_itself_ignored(project):
    make(project, {".gitignore": "*.pyc\ndata/\n", "src/a.py": "", "src/a.pyc": "", "data/set.csv": "", "b.pyc": ""})
    assert set(manifest(prepare(stage=["src", "data", "b.pyc"]))) == {
        "src",
        "src/a.py",
        "data",
        "data/set.csv",
        "b.pyc",
    }


def test_modes_links_and_empty_folders_are_kept_and_pipes_are_not(project):
    make(project, {"run.sh": "echo"})
    (project / "run.sh").chmod(0o4755)
    (project / "empty").mkdir()
    (project / "link").symlink_to("run.sh")
    os.mkfifo(project / "pipe")

    submission = prepare(stage=".")
    staged = manifest(submission)

    assert (staged["run.sh"]["mode"], staged["empty"]["kind"], staged["link"]["target"]) == (0o755, "folder", "run.sh")
    assert "pipe" not in staged
    assert any("cannot be staged: pipe" in note for note in submission.notes)


def test_two_files_cannot_land_on_one_name(project, tmp_path):
    make(tmp_path, {"a/data.csv": "1", "b/data.csv": "2"})
    with pytest.raises(InputError, match=r"both be staged as data\.csv"):
        prepare(stage=["../a/data.csv", tmp_path / "b/data.csv"])


@pytest.mark.parametrize(
    "command",
    [
        ["python", "train.py"],
        ["python", "-m", "pkg.fit"],
        ["./train.py"],
        ["tool", "--config=train.py"],
        ["bash", "-c", "python train.py"],
        "cd . && python train.py>log",
    ],
)
def test_a_command_that_names_a_file_stages_the_folder_unless_the_disk_is_shared(project, command):
    make(project, {"train.py": "", "pkg/fit.py": ""})
    assert prepare(command).request.staged.files == 2
    assert "Staging this folder (2 files" in prepare(command).notes[0]
    assert prepare(command, shared_disk=True).request.staged is None


def test_other_commands_stage_nothing(project):
    make(project, {"hostname": "", "train.py": "", "2/result": ""})
    assert prepare("sleep 2 2>/dev/null").request.staged is None
    assert prepare(["hostname"]).request.staged is None
    assert prepare(["python", "train.py"], workdir="/srv").request.staged is None
    absolute = prepare(["python", str(project / "train.py")])
    assert absolute.request.staged is None
    assert "absolute path" in absolute.notes[0]


@pytest.mark.parametrize(("files", "culprit"), [(1, r"data/0\.bin \(100 MiB\)"), (10, r"data/ \(100 MiB or more\)")])
def test_a_large_folder_is_refused_with_what_makes_it_large(project, files, culprit):
    make(project, {"train.py": ""} | {f"data/{number}.bin": "" for number in range(files)})
    for path in (project / "data").iterdir():
        os.truncate(path, 100 * 2**20 // files)
    with pytest.raises(InputError, match=culprit):
        prepare(["python", "train.py"])


def test_the_home_folder_is_not_staged_by_default(project, monkeypatch):
    make(project, {"train.py": ""})
    monkeypatch.setenv("HOME", str(project))
    home = prepare(["python", "train.py"])
    assert home.request.staged is None and "home folder" in home.notes[0]


@pytest.mark.parametrize("stage", [["data"], [".", "data"]])
@pytest.mark.parametrize("ignored", ["", "data/"])
def test_staging_data_keeps_the_code_and_calls_nothing_left_out(project, monkeypatch, stage, ignored):
    monkeypatch.setattr("workbench.client.staging.selection.DEFAULT_STAGING_LIMIT_BYTES", 100)
    make(project, {"train.py": "", "model.py": "", "data/set.csv": "1" * 200, ".gitignore": ignored})
    submission = prepare(["python", "train.py"], stage=stage)
    assert {"train.py", "model.py", "data/set.csv"} <= set(manifest(submission))
    assert not any("Left out" in note or "not staged" in note for note in submission.notes)


def test_a_script_that_is_staged_by_name_comes_alone(project):
    make(project, {"train.py": "", "old.log": ""})
    assert set(manifest(prepare(["python", "train.py", "old.log"], stage=["train.py"]))) == {"train.py"}


def test_what_git_tracks_is_staged_and_what_it_excludes_is_not(project, tmp_path):
    names = "kept.csv other.csv data/kept data/deep/other mine.txt editor.swp train.py"
    make(project, dict.fromkeys(names.split(), "") | {".gitignore": "*.csv\ndata/\n"})
    make(tmp_path, {".config/git/ignore": "*.swp\n"})
    subprocess.run("git init -q && git add -f kept.csv data/kept", shell=True, check=True)
    make(project, {".git/info/exclude": "mine.txt\n"})
    assert set(manifest(prepare(stage="."))) == {".gitignore", "kept.csv", "data", "data/kept", "train.py"}
    assert "data/deep/other" in manifest(prepare(stage="data"))


def test_a_file_that_collect_is_still_writing_is_not_staged(project):
    make(project, {temporary_name("out"): "", ".workbench-notes": ""})
    assert set(manifest(prepare(stage="."))) == {".workbench-notes", "out"}


def test_a_named_file_that_is_ignored_is_pointed_out(project):
    make(project, {"train.py": "", "data.csv": "", ".gitignore": "*.csv"})
    assert "not staged: data.csv" in prepare(["python", "train.py", "data.csv"]).notes[1]


def test_variables_that_are_not_utf8_are_dropped(monkeypatch):
    monkeypatch.setenv("LATIN", "caf\udce9")
    monkeypatch.setenv("FINE", "café")
    environment = prepare().request.submitter_env
    assert environment["FINE"] == "café"
    assert "LATIN" not in environment
