from datetime import timedelta
from pathlib import Path

import pytest

from workbench.formats.cluster.file import load_cluster
from workbench.formats.job.reading import read_job
from workbench.formats.job.stage import StagePath
from workbench.model.errors import InputError
from workbench.model.request import Dependency, JobRequest

SAMPLES = Path(__file__).parents[3] / "sample_clusters"


def test_what_is_not_asked_for_stays_unset():
    assert read_job(["true"], None, {"cpus": None}).request == JobRequest(command=("true",))


def test_python_values_and_text_mean_the_same():
    text = {"cpus": "0.5", "mem": "1G", "time": "90s", "env": ["A=1=2", "B=3"], "host": "n[1-2]", "after": "3,4"}
    values = {"cpus": 0.5, "mem": 1024, "time": 90, "env": {"A": "1=2", "B": 3}, "host": ["n1", "n2"], "after": [3, 4]}
    request = read_job(["true"], None, text).request

    assert request == read_job(["true"], None, values).request
    assert request == read_job(["true"], None, values | {"time": timedelta(seconds=90)}).request
    assert (request.cpus_milli, request.time_s, request.after) == (500, 90, (Dependency(3), Dependency(4)))


def test_flags_override_the_file_and_add_to_its_environment(tmp_path):
    file = tmp_path / "job.yaml"
    file.write_text("command: [echo, 3.10, no, null, ~, 010, '']\ncpus: 2\nmem: 1G\nenv: {A: off, B: 1}\naccount: x")
    request = read_job(None, str(file), {"cpus": 4, "env": "B=2", "role": "y"}).request

    assert request.command == ("echo", "3.10", "no", "null", "~", "010", "")
    assert (request.cpus_milli, request.mem_mb, request.role) == (4000, 1024, "y")
    assert request.env == {"A": "off", "B": "2"}


def test_staged_paths_count_from_the_job_file(tmp_path):
    (tmp_path / "jobs/src").mkdir(parents=True)
    (tmp_path / "data").mkdir()
    (tmp_path / "jobs/job.yaml").write_text("command: ls\nstage: [., src/, ../data]")
    assert read_job(None, str(tmp_path / "jobs/job.yaml"), {}).stage == (
        StagePath(str(tmp_path / "jobs"), ""),
        StagePath(str(tmp_path / "jobs/src"), "src"),
        StagePath(str(tmp_path / "data"), "data"),
    )


@pytest.mark.parametrize(
    ("command", "flags", "message"),
    [
        (None, {}, "nothing to run"),
        ([], {}, "Name a program"),
        (["echo", "a\0b"], {}, "NUL"),
        (["echo", "\udcff"], {}, "UTF-8"),
        ("ls", {"cpu": 1}, "unknown keyword 'cpu'. Did you mean 'cpus'"),
        ("ls", {"cpus": 0}, "cpus: this must be more than zero"),
        ("ls", {"cpus": True}, "not a number"),
        ("ls", {"time": "90"}, "no unit"),
        ("ls", {"env": "A"}, "NAME=VALUE"),
        ("ls", {"env": {"A B": "1"}}, "not a variable name"),
        ("ls", {"env": {"A": "\0"}}, "NUL"),
        ("ls", {"stage": "no-such-thing"}, "no such file or folder"),
        ("ls", {"collect": "../*"}, "outside"),
        ("ls", {"role": "a", "account": "b"}, "same as `role`"),
        ("ls", {"name": object()}, "expected text"),
    ],
)
def test_a_bad_request_is_refused_with_its_field(command, flags, message):
    with pytest.raises(InputError, match=message):
        read_job(command, None, flags)


@pytest.mark.parametrize("cluster_file", sorted(SAMPLES.glob("*/cluster.yaml")), ids=lambda path: path.parent.name)
def test_every_sample_loads(cluster_file):
    folder = cluster_file.parent
    assert load_cluster(str(folder / "cluster.yaml")).name == folder.name
    jobs = [path for path in folder.glob("*.yaml") if path.name != "cluster.yaml"]
    assert len(jobs) >= 2
    assert [read_job(None, str(path), {}).request.name for path in jobs] == [path.stem for path in jobs]
