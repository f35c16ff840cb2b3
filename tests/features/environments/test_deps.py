"""`--deps`, with real uv and an index on loopback."""

import os
import shutil
import subprocess
from contextlib import closing
from pathlib import Path

import pytest
from uv import find_uv_bin

from tests.features.jobs.test_shell import Terminal
from tests.lab import until
from tests.package_index import PackageIndex, make_channel, make_wheel

slow = pytest.mark.slow

PROJECT = """
[project]
name = "my-lab"
version = "0.3"
requires-python = ">=3.9"
dependencies = ["alpha<2"]
[project.scripts]
fit = "my_lab:main"
[dependency-groups]
dev = ["gamma"]
[build-system]
requires = ["hatchling"]
build-backend = "hatchling.build"
"""
SOURCE = """
import alpha, beta, gamma, importlib.metadata, sys
def main():
    print({!r}, alpha.VERSION, importlib.metadata.version("my-lab"), sys.prefix)
"""


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


def lock(index, *more):
    subprocess.run([find_uv_bin(), "lock", "-q", "--default-index", index.url, *more], check=True)


def output(lab, command, **flags):
    job = lab.wait(lab.client.submit(command, **{"deps": ".", **flags}))
    assert job.state == "succeeded", (job.reason, lab.log(job.id, stderr=True))
    return lab.log(job.id).split()


def environments(lab):
    return list(lab.ssh.hosts["n1"].home.glob("**/prepared/deps-*/*/env"))


@pytest.mark.parametrize("is_locked", [True, pytest.param(False, marks=slow)])
def test_a_project_is_built_once_and_each_task_imports_its_own_source(lab, index, is_locked):
    write({"pyproject.toml": PROJECT, "src/my_lab/__init__.py": SOURCE.format("old")})
    if is_locked:
        lock(index)
    held = lab.client.submit(["fit"], deps=".", hold=True)
    write({"src/my_lab/__init__.py": SOURCE.format("new"), "pyproject.toml": PROJECT + "[tool.ruff]\n"})

    words = output(lab, "fit; alpha-says", array="0-3", cpus=0.5)
    lab.client.release(held.id)

    [prefix] = {word for word in words if "prepared" in word}
    assert words.count("new") == words.count("0.3") == words.count("alpha") == 4
    assert lab.wait(held).state == "succeeded"
    assert lab.log(held.id).split() == ["old", "1.0", "0.3", prefix]
    assert len({os.path.realpath(each) for each in environments(lab)}) == 1


@slow
def test_requirements_with_includes_constraints_and_local_packages(lab):
    make_wheel(Path("vendor"), "delta")
    make_wheel(Path("links"), "epsilon")
    write(
        {
            "requirements.txt": "\ufeff-r more/base.txt # all\r\n\r\n-e .\r\n./vendor/delta-1.0-py3-none-any.whl\r\n",
            "more/base.txt": "-c pins.txt\n-f ../links\nalpha \\\n  >=1\nepsilon\n",
            "more/pins.txt": "alpha==1.0\n",
            "pyproject.toml": '[project]\nname = "flat"\nversion = "1"\ndependencies = ["gamma"]\n',
            "flat.py": "import alpha, gamma, delta, epsilon\nprint(alpha.VERSION)",
        }
    )
    assert output(lab, "cd /; python -m flat", deps="requirements.txt") == ["1.0"]


@slow
def test_a_script_with_inline_metadata_is_not_rebuilt_when_its_code_changes(lab):
    head = '# /// script\n# dependencies = [\n#   "alpha",\n# ]\n# ///\nimport alpha, sys\n'
    write({"fit.py": head + "print(sys.prefix)"})
    [prefix] = output(lab, ["python", "fit.py"], deps="fit.py")
    write({"fit.py": head + "print(alpha.VERSION, sys.prefix)"})
    assert output(lab, ["python", "fit.py"], deps="fit.py") == ["2.0", prefix]


@slow
@pytest.mark.parametrize("is_locked", [True, False])
def test_a_workspace_member_is_submitted_from_a_folder_inside_it(lab, index, monkeypatch, is_locked):
    member = '[project]\nname = "{}"\nversion = "1"\ndependencies = {}\n'
    write(
        {
            "pyproject.toml": '[tool.uv.workspace]\nmembers = ["parts/*"]\n[tool.uv.sources]\nlib = {workspace = true}',
            "parts/lib/pyproject.toml": member.format("lib", ["gamma"]),
            "parts/lib/src/lib.py": "import gamma",
            "parts/app/pyproject.toml": member.format("app", ["lib"]),
            "parts/app/app.py": "import lib",
            "parts/app/trials/one.py": "import app; print('ran')",
        }
    )
    if is_locked:
        lock(index)
    monkeypatch.chdir("parts/app/trials")
    assert output(lab, ["python", "one.py"], deps="..") == ["ran"]


@slow
def test_on_a_shared_disk_the_job_still_runs_in_its_folder(index, make_lab):
    lab = make_lab()
    write({"pyproject.toml": PROJECT, "src/my_lab/__init__.py": SOURCE.format("here")})
    words = output(lab, "fit; pwd")
    assert (words[0], words[-1]) == ("here", str(lab.project))


@slow
def test_the_wanted_python_is_used_or_named(lab):
    write({"requirements.txt": "gamma", ".python-version": "3.8\n"})
    if python := os.environ.get("WORKBENCH_TEST_PYTHON38"):
        (lab.ssh.hosts["n1"].home / "bin/python3.8").symlink_to(python)
        assert output(lab, ["python", "-V"])[1].startswith("3.8.")
    write({".python-version": "3.99\n"})
    job = lab.wait(lab.client.submit(["true"], deps="."))
    assert job.reason_code == "preparation_failed"
    assert "3.99" in job.reason


@slow
def test_a_failed_build_fails_the_job_once_in_the_tools_words(lab):
    write({"requirements.txt": "alpha==7"})
    outcome = lab.wb("run", "--deps", ".", "--array", "0-199", "--retries", 3, "--cpus", 2, "--", "true")
    assert outcome.status == 1
    assert "alpha==7" in outcome.err
    job = lab.client.show(1)
    assert (job.state, job.reason_code) == ("failed", "preparation_failed")
    assert sum(task.attempt for task in lab.client.tasks(1)) == 1


@slow
def test_building_is_shown_and_does_not_count_against_the_time_limit(lab, index):
    write({"requirements.txt": "gamma"})
    index.open.clear()
    run = lab.spawn("run", "--deps", ".", "--time", "2s", "--", "python", "-c", "import gamma")
    assert any("n1 is building its environment" in line for line in run.stderr)
    until(lambda: index.downloads)
    assert lab.client.tasks(1)[0].reason_code == "preparing"
    assert lab.wait(lab.client.submit(["sleep", "4"])).state == "succeeded"
    index.open.set()
    assert run.wait(60) == 0


@slow
@pytest.mark.parametrize("part", ["", "prepared"])
def test_a_build_whose_folder_is_deleted_begins_again_without_a_retry(lab, index, part):
    write({"requirements.txt": "gamma"})
    index.open.clear()
    job = lab.client.submit(["python", "-c", "import gamma"], deps=".", array="1-2")
    until(lambda: index.downloads)
    [prepared] = lab.ssh.hosts["n1"].home.glob("**/prepared")
    shutil.rmtree(prepared.parent / part, ignore_errors=True)  # The task that waits puts some of it back.
    index.open.set()
    assert lab.wait(job).counts == {"succeeded": 2}, [task.reason for task in lab.client.tasks(job.id)]


@slow
def test_a_cancelled_build_leaves_nothing_and_a_waiting_task_takes_it_over(lab, index):
    write({"requirements.txt": "gamma"})
    index.open.clear()
    first = lab.client.submit(["true"], deps=".")
    until(lambda: index.downloads)
    [builder] = [pid for pid, words in lab.processes().items() if " pip install " in words]
    second = lab.client.submit(["python", "-c", "import gamma"], deps=".")
    until(lambda: lab.client.tasks(second.id)[0].reason_code == "preparing")
    lab.client.cancel(first.id)
    assert lab.wait(first).state == "cancelled"
    assert builder not in lab.processes()
    index.open.set()
    assert lab.wait(second).state == "succeeded"


@slow
@pytest.mark.parametrize("place", ["pip.conf", "requirements.txt", ".netrc"])
def test_an_indexs_password_is_used_and_written_nowhere(lab, index, monkeypatch, tmp_path, place):
    index.login, url = "ada:s3cr@t-word", f"http://ada:s3cr%40t-word@{index.address}/"
    write({tmp_path / "requirements.txt": f"-i {url}\ngamma" if place == "requirements.txt" else "gamma"})
    if place == "pip.conf":
        write({tmp_path / place: f"[global]\nindex-url = {url}"})
        monkeypatch.setenv("PIP_CONFIG_FILE", str(tmp_path / place))
        monkeypatch.delenv("PIP_INDEX_URL")
    elif place == ".netrc":
        write({tmp_path / place: "machine 127.0.0.1 login ada password s3cr@t-word"})
        monkeypatch.setenv("NETRC", str(tmp_path / place))

    assert "t-word" not in str(output(lab, "python -c 'import gamma' && env", deps=tmp_path))
    assert lab.wait(lab.client.rerun(1)).state == "succeeded"

    until(lambda: not list((lab.state_dir / "secrets").glob("*")))
    files = [path for top in (lab.state_dir, lab.ssh.hosts["n1"].home) for path in top.rglob("*") if path.is_file()]
    assert [path for path in files if path.stat().st_size < 2**23 and b"t-word" in path.read_bytes()] == []


@slow
def test_jobs_that_are_retried_together_each_get_their_own_projects_login(lab, index, tmp_path, monkeypatch):
    index.login = "nobody:yet"
    with closing(PackageIndex(tmp_path / "other", login="nobody:yet")) as other:
        indexes, jobs = {"ada:first-word": index, "bob:second-word": other}, []
        for number, (login, each) in enumerate(indexes.items()):
            write({f"{number}/requirements.txt": f"-i http://{login}@{each.address}/\ngamma"})
            jobs.append(lab.client.submit(["python", "-c", "import gamma"], deps=str(number)).id)
        assert [lab.wait(job).state for job in jobs] == ["failed"] * 2
        for login, each in indexes.items():
            each.login = login
        monkeypatch.chdir(tmp_path)
        lab.client.retry(*jobs)
        assert [lab.wait(job).state for job in jobs] == ["succeeded"] * 2


@slow
def test_the_hosts_own_mirror_goes_before_the_submitters(lab, index, monkeypatch):
    write({"requirements.txt": "gamma", lab.ssh.hosts["n1"].home / ".config/uv/uv.toml": f'index-url = "{index.url}"'})
    monkeypatch.setenv("PIP_INDEX_URL", "http://127.0.0.1:1/")
    assert output(lab, ["python", "-m", "gamma"]) == []


@slow
def test_a_shell_has_the_projects_files_and_environment_and_points_to_what_it_left(lab):
    write({"requirements.txt": "alpha\n", "notes.txt": "from-here\n"})
    with Terminal(lab.spawn, "shell", "--keep", "--deps", ".") as terminal:
        job = int(terminal.expect(r"Job (\d+) is a shell")[1])
        assert lab.wb("shell", "--job", job, "--", "alpha-says").out == "alpha 2.0\n"
        terminal.type("cat notes.txt; alpha-says; echo more >>notes.txt; exit\n")
        terminal.expect(r"from-here\s+alpha 2.0")
        terminal.expect(f"left notes.txt on its host. `workbench collect {job}`")
        assert terminal.process.wait(30) == 0


@slow
def test_gc_clears_an_environment_once_it_has_gone_unused_for_as_long(lab):
    write({"requirements.txt": "gamma\n"})
    output(lab, "python -c 'import gamma'")
    lab.client.gc(older_than="1h")
    assert environments(lab)
    lab.client.gc(older_than=0)
    assert not list(lab.ssh.hosts["n1"].home.glob("**/prepared/*"))
    output(lab, "python -c 'import gamma'")


def cut_off(lab):
    with open(lab.ssh.hosts["n1"].home / ".profile", "a") as profile:
        profile.write("export PIP_INDEX_URL=http://127.0.0.1:1/ UV_HTTP_RETRIES=0\n")


@slow
def test_a_host_with_no_route_gets_the_wheels_of_its_own_platform(lab, index):
    machine, python = os.uname().machine, os.environ.get("WORKBENCH_TEST_PYTHON38") or pytest.skip("needs Python 3.8")
    for tag in ("cp38-cp38-manylinux2014", "cp38-cp38-manylinux_2_99", "cp311-cp311-manylinux2014"):
        index.add("native", tag=f"{tag}_{machine}")
    (lab.ssh.hosts["n1"].home / "bin/python3.8").symlink_to(python)
    write({"requirements.txt": "alpha\nnative\ngamma; python_version < '3.9'", ".python-version": "3.8"})
    cut_off(lab)
    line = "alpha-says; python -c 'import gamma, native; print(native.TAG)'"
    assert output(lab, line) == ["alpha", "2.0", f"cp38-cp38-manylinux2014_{machine}"]
    index.downloads.clear()
    assert output(lab, "alpha-says") == ["alpha", "2.0"]
    assert not index.downloads


@slow
def test_a_locked_project_reaches_a_host_that_is_said_to_be_offline(lab, index):
    write({"pyproject.toml": PROJECT, "src/my_lab/__init__.py": SOURCE.format("carried")})
    lock(index)
    assert output(lab, "fit", env={"UV_OFFLINE": "1"})[:2] == ["carried", "1.0"]


@slow
def test_a_task_on_an_offer_gets_its_packages_carried_too(lab):
    write({"requirements.txt": "alpha"})
    cut_off(lab)
    with lab.client.subscribe(offer_timeout=120) as subscription:
        [job] = subscription.accept(subscription.offers()[0], [{"command": "alpha-says", "deps": "."}])
    assert (lab.wait(job).state, lab.log(job.id)) == ("succeeded", "alpha 2.0\n")


@slow
def test_a_shell_says_that_its_environment_is_being_built(lab, index):
    write({"requirements.txt": "gamma"})
    index.open.clear()
    shell = lab.spawn("shell", "--deps", ".", "--", "python", "-c", "import gamma")
    assert any("n1 is building its environment" in line for line in shell.stderr)
    index.open.set()
    assert shell.wait(60) == 0


@slow
def test_a_lock_that_names_a_folder_of_wheels_takes_them_along(lab, index):
    make_wheel(Path("wheels"), "delta")
    write({"pyproject.toml": '[project]\nname = "a"\nversion = "1"\ndependencies = ["delta"]'})
    lock(index, "--find-links", "wheels")
    assert output(lab, ["python", "-m", "delta"]) == []


@slow
def test_srun_uses_each_hosts_own_environment(index, make_lab):
    lab = make_lab(2, ssh=True)
    write({"requirements.txt": "gamma", ".workbench.yaml": "deps: ."})
    write({"job.sh": "#!/bin/sh\n#SBATCH -N2\nsrun python -c 'import gamma, sys; print(sys.prefix)'"})
    job = lab.wait(lab.client.sbatch("job.sh"))
    assert job.state == "succeeded", job.reason
    assert len({word for word in lab.log(job.id).split() if "prepared" in word}) == 2


@slow
def test_conda_through_a_micromamba_that_is_carried(lab, tmp_path):
    if not shutil.which("micromamba"):
        pytest.skip("needs micromamba")
    with open(lab.ssh.hosts["n1"].home / ".profile", "a") as profile:
        profile.write("PATH=$HOME/bin:/usr/bin:/bin\n")
    channel = make_channel(lab.scratch / "channel")
    write({"environment.yml": f"name: x\nchannels: ['{channel}']\ndependencies: [greeter]\nvariables: {{SHADE: 3}}"})
    assert output(lab, "greet; echo $GREETING $SHADE") == ["hello", "activated", "3"]
    assert list(lab.ssh.hosts["n1"].home.glob("**/carried-*/*/micromamba"))
    write({"environment.yml": f"channels: ['{channel}']\ndependencies: [absent]"})
    assert "absent" in lab.wait(lab.client.submit(["true"], deps=".")).reason


def test_a_missing_module_beside_a_project_file_gets_the_hint(common_lab):
    write({"pyproject.toml": PROJECT, "fit.py": "import alpha"})
    assert "add `--deps .`" in common_lab.wait(common_lab.client.submit(["python3", "fit.py"])).reason


@slow
def test_a_successor_that_is_submitted_from_outside_the_sandbox_keeps_the_environment(lab):
    write(
        {"requirements.txt": "alpha\n", "job.sh": "#!/bin/sh\n#SBATCH -t 5\ncd; sbatch -W --wrap 'alpha-says; pwd'\n"}
    )
    assert lab.wait(lab.client.submit(file="job.sh", deps=".")).state == "succeeded"
    assert lab.log(2).split() == ["alpha", "2.0", str(lab.ssh.hosts["n1"].home)]
    assert lab.client.show(2).options["deps"] == lab.client.show(1).options["deps"]
