import json

import pytest

from workbench import InputError
from workbench.formats.cluster.file import find_cluster
from workbench.formats.job.reading import read_job, read_reservation
from workbench.formats.marathon.app import read_app
from workbench.model.constraints import Constraint, fields_of

APP = {"id": "web", "cmd": "serve"}


@pytest.fixture
def read(tmp_path):
    def read(text, name="app.yaml"):
        (tmp_path / name).write_bytes(text.encode())
        return read_app(tmp_path / name)

    return read


def test_marathons_defaults_apply_and_nothing_comes_from_the_submitter():
    definition, stage, notes = read_app(APP | {"mem": None, "container": None, "env": {"A": None}})
    request = definition.request
    assert (definition.id, request.name, definition.instances, request.mem_mb) == ("/web", "/web", 1, 128)
    assert [port.name for port in request.instance.ports] == ["default"]
    assert (request.submit_dir, request.submitter_env, request.env, stage, notes) == (None, {}, {}, (), [])
    assert read_app(APP | {"mem": 0}).definition.request.mem_mb is None


def test_yaml_with_units_reads_like_json(read):
    as_yaml = read("id: /web\ncmd: serve\nmem: 1G\nhealth_checks:\n- {interval: 2m, grace_period_seconds: 5}\n")
    app = APP | {"cpus": 1, "mem": 1024.0, "healthChecks": [{"intervalSeconds": 120, "gracePeriodSeconds": 5}]}
    assert as_yaml == read(json.dumps(app, indent="\t"), "app.json")
    assert as_yaml.definition.request.instance.health_checks[0].interval_s == 120


@pytest.mark.parametrize("spelling", ['"*"', "*", "*  # everywhere", "-1", "all", "ALL"])
def test_one_on_every_host_has_several_spellings(read, spelling):
    definition = read(f"id: a\r\ninstances: {spelling}\r\ncmd: |\r\n  instances: *\r\n").definition
    assert (definition.instances, definition.request.command) == (None, "instances: *\n")


def test_json_may_have_comments_and_trailing_commas(read):
    text = '\ufeff// ours\n{"id": "a", /* b */ "args": ["get", "http://x/#y,]",],\n}'
    assert read(text, "app.json").definition.request.command == ("get", "http://x/#y,]")
    with pytest.raises(InputError, match=r"line 2: .*Expected a comma"):
        read('{"id": "a"\n "cmd": "b"}', "app.json")


def test_unknown_fields_and_those_without_effect_are_noted():
    first, second = read_app(APP | {"instanses": 2, "user": "www", "dependencies": []}).notes
    assert "Did you mean 'instances'?" in first
    assert second.startswith("user: this has no effect")


@pytest.mark.parametrize(
    ("keys", "reason"),
    [
        ({"container": {"docker": {"image": "x", "privileged": True}}}, "privileged"),
        ({"container": {"docker": {"image": "x", "parameters": [{"key": "pid"}]}}}, "parameters"),
        ({"container": {"docker": {"image": "x", "network": "USER"}}}, "span hosts"),
        ({"container": {"docker": {"image": "x"}}, "networks": [{"name": "dcos"}]}, "span hosts"),
        ({"container": {"docker": {"imgae": "x"}}}, "holds only these"),
        ({"container": {"docker": {"image": "--help"}}}, "not an image"),
        ({"container": {"docker": {"image": "x"}, "volumes": [{"external": {"name": "a"}}]}}, "no external volumes"),
        ({"Container": {"type": "MESOS", "appc": {"image": "x"}}}, "names none"),
        ({"contaner": {"docker": {"image": "x"}}}, "container image"),
        ({"container": "nginx", "uris": ["/missing"]}, "container image"),
        ({"image": "x"}, "container image"),
        ({"container": {"type": "DOCKER"}}, "names none"),
        ({"container": {"volumes": [{"persistent": {"size": 1}}]}}, "no persistent volumes"),
        ({"containers": [{"name": "a"}]}, "a pod"),
        ({"apps": [APP]}, "a group"),
        ({"env": {"KEY": {"secret": "a"}}}, "no secret store"),
        ({"args": ["a"]}, "never both"),
        ({"id": "../a"}, "not an id"),
        ({"instances": 1.5}, "whole number"),
        ({"ports": [80, 80]}, "twice"),
        ({"ports": [], "healthChecks": [{}]}, "no port at index 0"),
        ({"upgradeStrategy": {"minimumHealthCapacity": 2}}, "from 0 to 1"),
        ({"constraints": [["rack", "MAX_PER", "0"]]}, "1 or more"),
        ({"fetch": [{"uri": "http://localhost/a", "destPath": "../a"}]}, "outside the sandbox"),
    ],
)
def test_what_cannot_be_honoured_is_refused(keys, reason):
    with pytest.raises(InputError, match=reason):
        read_app(APP | keys)


def test_a_variable_or_label_may_be_called_image():
    assert (
        read_app(APP | {"env": {"IMAGE": "a"}, "labels": {"docker": "b"}, "container": {"type": "MESOS"}}).notes == []
    )


def test_fetch_becomes_stage_entries():
    fetch = [
        {"uri": "http://localhost/a.tgz"},
        {"uri": "http://localhost/b.zip", "extract": False},
        {"uri": "http://localhost/c?v=1", "executable": True, "destPath": "bin/tool"},
    ]
    stage = read_app(APP | {"fetch": fetch, "uris": ["http://localhost/d.py"]}).stage
    expected = [("", True, False), ("b.zip", False, False), ("bin/tool", False, True), ("d.py", False, False)]
    assert [path[1:4] for path in stage] == expected


@pytest.mark.parametrize("written", ["os:LIKE:a:b", ["os:like:a:b"], [["os", "LIKE", "a:b"]], ["os", "LIKE", "a:b"]])
def test_jobs_and_reservations_take_constraints(written):
    expected = (Constraint("os", "LIKE", "a:b"),)
    assert read_job("true", None, {"constraint": written}).request.constraints == expected
    assert read_reservation({"constraint": written}).constraints == expected


def test_only_unquoted_numbers_are_numeric_attributes(tmp_path):
    path = tmp_path / "cluster.yaml"
    path.write_text('hosts:\n- name: a\n  attributes: {cuda: 12.0, tag: "12.0", rack: 007, "@zone": east}\n')
    (host,) = find_cluster(str(path)).hosts
    fields = fields_of(host.name, host.attributes, host.numeric_attributes)
    assert host.attributes["cuda"] == "12.0"
    assert [fields[name] for name in ("cuda", "tag", "rack", "@zone")] == ["12", "12.0", "007", "east"]


def test_a_containers_port_mappings_become_the_instances_ports():
    mappings = [{"containerPort": 80, "name": "http"}, {"containerPort": 53, "hostPort": 5353, "protocol": "udp"}]
    docker = {"image": "nginx:1", "network": "BRIDGE", "portMappings": mappings, "forcePullImage": True}
    request = read_app({"id": "web", "container": {"type": "DOCKER", "docker": docker}}).definition.request
    assert (request.instance.fixed_ports, request.instance.ports[0].name) == ((5353,), "http")
    assert [(each.container_port, each.protocols) for each in request.image.mappings] == [
        (80, ("tcp",)),
        (53, ("udp",)),
    ]
    assert request.image.always_pull and request.image.has_no_command
    assert "apptainer" not in request.image.runtimes()
