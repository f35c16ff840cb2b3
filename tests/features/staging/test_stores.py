"""Against real stores. `make test-s3` and `make test-hdfs` run these."""

import os
import socket
import subprocess
from contextlib import ExitStack

import pytest

from tests.lab import until
from workbench.model.errors import Refused

DATA = bytes(range(256)) * 30_000


def check_staging(lab, folder_url):
    job = lab.wait(lab.client.submit("cat set.bin", stage=f"{folder_url}/set.bin"))
    assert b"".join(lab.client.logs(job.id)) == DATA
    with pytest.raises(Refused, match="no such file"):
        lab.client.submit("true", stage=f"{folder_url}/gone")
    with pytest.raises(Refused, match="is a folder"):
        lab.client.submit("true", stage=folder_url)


@pytest.mark.hdfs
@pytest.mark.skipif("HDFS_NAMENODE" not in os.environ, reason="needs an HDFS, named by HDFS_NAMENODE")
def test_a_file_is_staged_from_hdfs(make_lab):
    from hdfs_native import Client

    url, folder = f"hdfs://{os.environ['HDFS_NAMENODE']}", f"/workbench-test-{os.urandom(4).hex()}"
    hdfs = Client(url)
    with hdfs.create(f"{folder}/set.bin") as file:
        file.write(DATA)
    try:
        check_staging(make_lab(), url + folder)
    finally:
        hdfs.delete(folder, recursive=True)


@pytest.fixture
def s3(tmp_path, monkeypatch):
    from s3fs import S3FileSystem

    names = [f"{part}.port{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")]
    with ExitStack() as held:
        ports = {name: held.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for name in names}
    settings = {"ACCESS_KEY_ID": "ada", "SECRET_ACCESS_KEY": "hunter2", "EC2_METADATA_DISABLED": "true"}
    settings |= {"ENDPOINT_URL": f"http://127.0.0.1:{ports['s3.port']}", "DEFAULT_REGION": "us-east-1"}
    for name, value in settings.items():
        monkeypatch.setenv(f"AWS_{name}", value)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    command = ["weed", "server", "-s3", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-s3.ip.bind=127.0.0.1"]
    command += [f"-dir={tmp_path}", "-master.telemetry=false", "-s3.port.iceberg=0", "-master.volumeSizeLimitMB=64"]
    command += [f"-{name}={port}" for name, port in ports.items()]

    def is_listening():
        assert server.poll() is None
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", ports["s3.port"])) == 0

    with subprocess.Popen(command, cwd=tmp_path) as server:
        try:
            until(is_listening)
            yield S3FileSystem(skip_instance_cache=True)
        finally:
            server.kill()


@pytest.mark.skipif(not os.environ.get("WORKBENCH_TEST_S3"), reason="`make test-s3` runs it")
def test_a_file_is_staged_from_s3(make_lab, s3):
    s3.mkdir("lab")
    s3.pipe("lab/sets/set.bin", DATA)
    lab = make_lab()
    check_staging(lab, "s3://lab/sets")
    with pytest.raises(Refused, match=r"Cannot fetch s3://lab/sets/set\.bin") as refusal:
        lab.client.submit("true", stage="s3://ada:wrong-secret@lab/sets/set.bin")
    assert "wrong-secret" not in str(refusal.value)
