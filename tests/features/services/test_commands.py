import json
import re
import shutil
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

import pytest

from tests.lab import Lab, until
from workbench import InputError
from workbench.formats.marathon.app import read_app

ROOT = Path(__file__).parents[3]
SAMPLES = ROOT / "sample_clusters" / "services"
PUBLIC = ROOT.parent / "shared" / "public" / "marathon"
SMALL = {"cpus": 0.1, "ports": []}


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    hosts = {"n1": {"attributes": {"cuda": 12.0}}, "n2": {}}
    with Lab(tmp_path_factory.mktemp("services"), hosts) as lab:
        yield lab.up()


def test_the_sample_monitor_runs_on_every_host_until_it_is_removed(lab):
    preview = lab.wb("service", "apply", SAMPLES / "monitor.yaml", "--dry-run")
    assert preview.out == "/monitor would be created.\nWould start 2 instances on n[1-2].\n"
    applied = json.loads(lab.wb("service", "apply", SAMPLES / "monitor.yaml", "--json").out)
    assert (applied["change"], applied["instances"], applied["desired"]) == ("created", "*", 2)
    copy = shutil.copytree(SAMPLES, lab.scratch / "elsewhere")
    assert lab.client.service_apply(copy / "monitor.yaml").change == "unchanged"
    until(lambda: lab.log("/monitor").count("MB available") >= 2)
    assert {line.split()[0] for line in lab.wb("logs", "monitor", "--host", "n2").out.splitlines()} == {"[n2]"}
    whole = lab.client.submit("true", cpus=lab.host("n1").cpus, hold=True)
    assert "Per-host services leave too little" in whole.notes[0] and lab.client.cancel(whole.id)
    assert lab.client.submit("true", exclusive=True).notes == []
    refused = lab.wb("service", "scale", "monitor", 3)
    assert refused.status == 1 and "cannot be scaled" in refused.err
    assert "`workbench service remove /monitor` stops it" in lab.wb("cancel", applied["tasks"][0]["job"]).err
    assert lab.wb("service", "remove", "monitor").status == 0
    until(lambda: "/monitor" not in [service.id for service in lab.client.services()])


def test_the_sample_web_service_answers_on_the_ports_that_are_listed(lab):
    lab.client.service_apply(SAMPLES / "web.json")
    until(lambda: lab.log("lab/web").count("Listening") == 2)
    shown = lab.wb("services", "lab/web").out
    for replica in lab.client.service("lab/web").replicas:
        with build_opener(ProxyHandler({})).open(f"http://127.0.0.1:{replica.ports[0]}/") as answer:
            assert answer.read().decode() == f"Hello from {replica.host}\n"
        assert str(replica.ports[0]) in shown


def test_logs_show_the_last_instance_when_none_runs(lab):
    lab.client.service_apply(SMALL | {"id": "broken", "cmd": "echo oops; exit 3", "backoffSeconds": 200})
    until(lambda: lab.client.service("broken").next_retry)
    notes = []
    assert lab.log("broken", note=notes.append).endswith("] oops\n")
    assert notes[0].startswith("No instance is running")


def test_following_goes_on_into_a_new_version_and_ends_with_the_service(lab):
    app = SMALL | {"id": "chatty", "instances": "*", "constraints": [["cuda", "CLUSTER", "12"]]}
    lab.client.service_apply(app | {"cmd": "echo one; exec sleep 600"})
    pieces = lab.client.logs("chatty", follow=True)
    assert next(pieces) == b"[n1] one\n"
    lab.client.service_apply(app | {"cmd": "echo two; exec sleep 600"})
    assert next(pieces) == b"[n1] two\n"
    lab.client.service_remove("chatty")
    assert list(pieces) == []


def test_a_dry_run_fetches_nothing_and_says_what_it_did_not_compare(lab, tmp_path):
    (tmp_path / "tool").write_text("#!/bin/sh\necho fetched; exec sleep 600\n")
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,)).start()
        fetch = {"uri": f"http://127.0.0.1:{server.server_port}/tool", "executable": True, "destPath": "bin/run"}
        app = SMALL | {"id": "fetcher", "cmd": "exec bin/run", "fetch": [fetch]}
        try:
            assert [lab.client.service_apply(app).change for _ in range(2)] == ["created", "unchanged"]
        finally:
            server.shutdown()
    until(lambda: "fetched" in lab.log("fetcher"))
    preview = lab.client.service_apply(app, dry_run=True)
    assert preview.change == "unchanged" and "not compared" in preview.notes[-1]
    assert lab.client.service_apply(app | {"cmd": "other"}, dry_run=True).change == "upgraded"


@pytest.mark.skipif(not PUBLIC.is_dir(), reason="the published Marathon apps are not here")
def test_published_apps_pass_a_dry_run_or_are_refused_for_what_they_hold(lab):
    paths = sorted(PUBLIC.glob("*.json"))
    assert paths
    for path in paths:
        app = json.loads(path.read_text())
        container = app.get("container") or {}
        causes = {
            "not an image": re.search(r":[a-z]+/", container.get("docker", {}).get("image", "")),
            "no persistent volumes": any("persistent" in volume for volume in container.get("volumes", ())),
            "docker run": container.get("docker", {}).get("parameters"),
            "no networks that span hosts": container.get("docker", {}).get("network") == "USER",
            "not an id": app["id"] != app["id"].lower(),
        }
        if reason := next((reason for reason, applies in causes.items() if applies), None):
            with pytest.raises(InputError, match=reason):
                lab.client.service_apply(path, dry_run=True)
        elif container.get("docker"):
            assert read_app(path).definition.request.image.name == container["docker"]["image"]
        else:
            assert lab.client.service_apply(path, dry_run=True).change == "created", path.name
