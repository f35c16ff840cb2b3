import pytest

from workbench.formats.cluster.file import find_cluster, load_cluster
from workbench.formats.cluster.template import NewCluster
from workbench.model.cluster import Amounts, Role, Scheduling, SshSettings
from workbench.model.errors import InputError, Refused

FULL = """\
name: lab
state_dir: state
shared_disk: no
ssh: {user: lab, identity_file: keys/id}
hosts:
  - gpu[1-2]
  - ada@side:2200
  - &big
    name: big
    cpus: 32
    mem: 120G
    work_dir: ~
    ssh: {user: ops}
    attributes: {cuda: 12.10, rack: 010, fast: off}
    reserved: {monitoring: {cpus: 0.5, mem: 512M}}
  - {<<: *big, name: twin}
partitions:
  batch: {hosts: ["gpu[1-2]", big], default: true, max_time: 1:30:00}
  all:
roles:
  vision: {weight: 2, max: {gpus: 8}}
scheduling: {backfilling: off, order: FIFO}
"""


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    for name in ("XDG_CONFIG_HOME", "XDG_STATE_HOME", "WORKBENCH_CLUSTER"):
        monkeypatch.delenv(name, raising=False)


def write(path, text="hosts: [a]"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return str(path)


def test_every_section_is_read_without_yamls_guesses(tmp_path):
    cluster = load_cluster(write(tmp_path / "lab.yaml", FULL))
    gpu1, _, side, big, twin = cluster.hosts

    assert (cluster.state_dir, cluster.shared_disk) == (str(tmp_path / "state"), False)
    assert gpu1.ssh == SshSettings(user="lab", identity_file=str(tmp_path / "keys/id"))
    assert (side.name, side.ssh.user, side.port) == ("side", "ada", 2200)
    assert big.ssh == SshSettings(user="ops", identity_file=gpu1.ssh.identity_file)
    assert (twin.cpus_milli, twin.mem_mb, twin.work_dir) == (32_000, 122_880, "~")
    assert big.attributes == {"cuda": "12.10", "rack": "010", "fast": "off"}
    assert big.reserved == {"monitoring": Amounts(500, 512)}
    assert cluster.partitions["batch"].max_time_s == 5400
    assert len(cluster.partitions["all"].hosts) == 5
    assert cluster.roles == {"vision": Role(weight=2, max_gpus_milli=8000)}
    assert cluster.scheduling == Scheduling(backfilling=0, order="fifo")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_from_windows_reads_like_a_clean_one(tmp_path, encoding):
    clean = load_cluster(write(tmp_path / "lab.yaml", FULL))
    assert load_cluster(write(tmp_path / "lab.yaml", FULL.replace("\n", "\r\n").encode(encoding))) == clean


ALIAS_BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 60))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "needs `hosts`"),
        ("hosts: []", "at least one host"),
        ("hosts: [a]\nshared-disk: true", "line 2: unknown key 'shared-disk'. Did you mean 'shared_disk'"),
        ("hosts:\n- name: a\n  memory: 4G", "line 3: .*Did you mean 'mem'"),
        ("hosts:\n- name: a\n  mem: 4X", "line 3: mem: '4X' is not a size"),
        ("hosts:\n- {name: a, transport: shh}", "Did you mean 'ssh'"),
        ("hosts:\n- {name: a, port: 0}", "not a port"),
        ("hosts:\n- {name: a, address: -oX=y}", "not a host name or IP"),
        ("hosts:\n- {name: a, cpus: 1, reserved: {r: {cpus: 2}}}", "more than the host's `cpus`"),
        ("hosts:\n- {name: 'a[1-2]', address: b}", "share one `address`"),
        ("hosts:\n- {cpus: 1}", "no `name`"),
        ("hosts:\n- a[1-2]\n- a2", "line 3: .*'a2' is listed twice, first on line 2"),
        ("hosts: [a]\nhosts: [b]", "line 2: 'hosts' is given twice"),
        ("hosts: [gpu[1-4]]", "line 1: .*put a range in quotes"),
        ("hosts:\n\t- a", "line 2: .*not tabs"),
        ("hosts: *", "in quotes"),
        ("hosts: [a]\n---\nhosts: [b]", "second document"),
        ("hosts: [a]\nname: \x01", "line 2: remove the control character"),
        ("hosts: !!python/object:os.system x", "tags are not read"),
        ("hosts: [a]\nname: ../up", "cannot name a folder"),
        ("hosts: [gpu1]\npartitions: {p: {hosts: [gpu2]}}", "Did you mean 'gpu1'"),
        ("hosts: [a]\npartitions: {p: {default: yes}, q: {default: yes}}", "Keep one default"),
        (b"hosts: [a]\n# caf\xe9", "line 2: this is not UTF-8"),
        pytest.param("hosts: " + "[" * 100_000, "nest", id="deep"),
        pytest.param(ALIAS_BOMB, "aliases", id="bomb"),
    ],
)
def test_a_mistake_is_named_with_its_file_and_line(tmp_path, text, message):
    with pytest.raises(InputError, match=message) as caught:
        load_cluster(write(tmp_path / "lab.yaml", text))
    assert str(caught.value).startswith(str(tmp_path / "lab.yaml"))


def test_the_file_is_found_by_path_then_variable_then_default(tmp_path, monkeypatch):
    assert [(host.name, host.transport) for host in find_cluster(None).hosts] == [("localhost", "local")]
    write(tmp_path / ".config/workbench/cluster.yaml")
    assert find_cluster(None).state_dir == str(tmp_path / ".local/state/workbench/cluster")
    monkeypatch.setenv("WORKBENCH_CLUSTER", str(tmp_path / "named.yaml"))
    with pytest.raises(InputError, match="WORKBENCH_CLUSTER"):
        find_cluster(None)
    write(tmp_path / "named.yaml")
    assert find_cluster(None).name == "named"
    assert find_cluster(write(tmp_path / "given.yaml")).name == "given"


def test_unnamed_files_share_a_store_only_with_links_to_themselves(tmp_path):
    first, second = (load_cluster(write(tmp_path / folder / "cluster.yaml")) for folder in "ab")
    (tmp_path / "link.yaml").symlink_to(first.path)
    assert second.state_dir != first.state_dir == load_cluster(str(tmp_path / "link.yaml")).state_dir


def test_a_new_file_reads_back_as_it_was_asked_for(tmp_path):
    key = write(tmp_path / "my: key #1")
    path = str(tmp_path / "new/lab.yaml")
    hosts = ["gpu[1-2]", "gpu1", "ada@big:2222", "127.0.0.1:2201,127.0.0.1:2202"]
    NewCluster(path, hosts, {"identity_file": key, "name": "null"}, force=False).write(shared_disk=False)

    cluster = load_cluster(path)
    assert (cluster.name, cluster.shared_disk, cluster.hosts[0].ssh.identity_file) == ("null", False, key)
    assert [(host.name, host.address, host.port, host.ssh.user) for host in cluster.hosts] == [
        ("gpu1", None, None, None),
        ("gpu2", None, None, None),
        ("big", None, 2222, "ada"),
        ("127.0.0.1-2201", "127.0.0.1", 2201, None),
        ("127.0.0.1-2202", "127.0.0.1", 2202, None),
    ]
    with pytest.raises(Refused, match="--force"):
        NewCluster(path, ["other"], {}, force=False)
