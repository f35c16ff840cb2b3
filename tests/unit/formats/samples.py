"""A good sample of every kind of file and word that Workbench reads, with the function that reads it."""

from collections.abc import Callable
from contextlib import chdir
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from textual.binding import Binding

from workbench.bundled import bundled_folder
from workbench.client.filters import JOB_STATES, read_filters
from workbench.client.periods import read_period
from workbench.formats import singa
from workbench.formats.cluster import hosts
from workbench.formats.cluster.file import load_cluster
from workbench.formats.deps.reading import read_needs
from workbench.formats.job import arrays
from workbench.formats.job.options import OPTIONS
from workbench.formats.job.ports import parse_port
from workbench.formats.job.reading import read_job, read_reservation
from workbench.formats.job.surroundings import read_image
from workbench.formats.marathon.app import read_app
from workbench.formats.slurm import syntax, task_layout
from workbench.formats.slurm.sbatch import read_batch
from workbench.formats.text import hostnames, times, units
from workbench.formats.text.constraints import read_constraints
from workbench.formats.text.gitignore import IgnoreRules
from workbench.formats.text.located_values import Node
from workbench.formats.text.lua import read_script
from workbench.formats.text.textfile import MAX_TEXT_BYTES, read_bytes
from workbench.formats.traces import site
from workbench.formats.traces.detect import read_trace
from workbench.formats.traces.haizea import read_haizea_config
from workbench.model.errors import InputError
from workbench.model.request import JobRequest
from workbench.tui.settings.keymap import load_keymap
from workbench.tui.settings.themes import read_theme


class Format(NamedTuple):
    file: str
    read: Callable[[str], object]
    text: str
    comment: str = "# {}"
    """Empty if the format has none."""


def batch_options(path):
    request = read_batch(path, [], [], JobRequest(command=())).request
    return request.name, request.time_s, request.mem_mb, request.array, request.after, request.comment


def trace(path):
    found = read_trace(path)
    return found.requests, found.entries, found.processors


def keys(path):
    bindings = [Binding("l", "logs", id="jobs.logs"), Binding("w", "why", id="jobs.why")]
    keymap, notes = load_keymap(Path(path), [bindings])
    if notes:
        raise InputError(notes[0])
    return keymap


def ignored(path):
    folder = Path(path).parent
    rules = IgnoreRules().entering(str(folder))
    return [name for name in ("a.pt", "keep.pt", "data", "src", "out1") if rules.ignores(str(folder / name), True)]


def sweep(**flags):
    request = read_job("fit {lr}", None, flags).request
    return [request.parameters(index) for index in range(min(request.combinations, 9))]


def defaults(path):
    with chdir(Path(path).parent):
        return read_job("fit", None, {}, OPTIONS).request


def needs(path):
    found = read_needs(path)
    if "requirements.txt" in found.texts:
        found.texts["requirements.txt"] = found.texts["requirements.txt"].split()
    found.texts.pop("uv.lock", None)  # It goes to uv as it is.
    return found


def needs_beside(name, text):
    """For a file that is read because of another."""

    def read(path):
        (main := Path(path).with_name(name)).write_text(text)
        return needs(str(main))

    return read


CLUSTER = """\
name: lab
state_dir: state
shared_disk: false
ssh: {user: lab}
hosts:
  - "gpu[1-4]"
  - name: big
    transport: simulated
    cpus: 32
    mem: 120G
    attributes: &place {rack: "a"}
    reserved: {monitoring: {cpus: 0.5, mem: 512M}}
  - {name: small, port: 2222, attributes: *place}
partitions:
  batch: {hosts: [big], default: true, max_time: 24h}
  campus: {slurm: {login: login.example.org, partition: gpu}}
roles:
  vision: {weight: 2, max: {gpus: 8}}
scheduling:
  backfilling: off
  suspend_rate: 200
"""
UPKEEP = """\
hosts: [a]
history: 365d
idle_gpus: {warn_after: 30m, stop_after: off}
health_check:
  command: "./check.sh -v"
  every: 5m
notices:
  - {to: "slack://T/B/C", events: [host.*, job.ended]}
member_notices: {mail: ./mail, domains: [example.org], schemes: [slack], remind_before: 1h}
access:
  group: lab
  owner: ada
  run_as: controller
  booking_horizon: 30d
  max_booked: 100h
  max_waiting: 1000
  max_staged: 50G
  max_services: {cpus: 4}
scheduling: {order: fair, fair_share_half_life: 7d, max_wait: 2d, shortest_first: true, placement: pack}
"""
EXPERIMENT = """\
command: "fit {lr} {seed}"
grid:
  lr: [0.1, 1e-3]
  seed: 0-4
array: "%8"
from: ["12:out", "13.4:model.pt"]
data: ["https://example.org/a.tar:set"]
port: ["8080:80", auto]
resume: 3
"""
DOTENV = 'export RATE=0.1\nNAME="two words"\nEMPTY=\nPLACE=lab  # where\n'
PARAMS = 'lr,model,note\n0.1,small,"a, b"\n1e-3,big,c\n'
REQUIREMENTS = """\
--index-url https://ada:word@packages.example.org/simple
-f https://packages.example.org/wheels
numpy>=1.26,<3  # arrays
torch[cuda]==2.1.0; sys_platform == "linux"
tool @ git+https://example.org/tool.git@v1
"""
PYPROJECT = """\
[project]
name = "fit"
version = "0.1"
requires-python = ">=3.9"
dependencies = [
  "numpy>=2",
]
scripts = { fit = "fit:main" }
[dependency-groups]
dev = ["pytest", { include-group = "lint" }]
lint = ["ruff"]
[tool.uv]
package = true
sources = { numpy = { index = "lab" } }
index = [{ name = "lab", url = "https://packages.example.org/simple", default = true }]
[tool.setuptools.packages.find]
where = ["src"]
"""
LOCKED_PROJECT = '[project]\nname = "fit"\nversion = "0.1"\ndependencies = ["numpy>=2"]\n'
LOCK = """\
version = 1
requires-python = ">=3.9"
[[package]]
name = "fit"
version = "0.1"
source = { virtual = "." }
[package.metadata]
requires-dist = [{ name = "numpy", specifier = ">=2" }]
[[package]]
name = "numpy"
version = "2.0.0"
source = { registry = "https://packages.example.org/simple" }
wheels = [
    { url = "https://packages.example.org/numpy-2.0.0-py3-none-any.whl", size = 1 },
]
"""
CONDA = """\
name: "fit"
channels: [conda-forge, "https://ada:word@packages.example.org/lab"]
dependencies:
  - python=3.12
  - pip:
    - rich>=13
variables: {SEED: 010}
"""
APP_CONTAINER = """\
{
  "id": "web",
  "networks": [{"mode": "container/bridge"}],
  "container": {
    "type": "DOCKER",
    "docker": {"image": "nginx:1.27", "privileged": false},
    "portMappings": [{"containerPort": 80, "hostPort": 0, "protocol": "tcp"}],
    "volumes": [{"hostPath": "/srv", "containerPath": "/data", "mode": "RO"}]
  }
}
"""
SCRIPT = """\
# /// script
# requires-python = ">=3.9"
# dependencies = ["numpy>=2", "rich"]
# ///
import numpy
"""
JOB = """\
name: "train"
command: [python, train.py]
cpus: 0.5
mem: 4G
time: 1:30:00
array: 0-9%2
at: 2090-01-31T14:00
constraint: ["rack:LIKE:a.*"]
preempt: suspend
after: [1, 2]
env:
  SEED: 010
"""
BATCH = """\
#!/bin/bash
#SBATCH --job-name="train" --comment 'two words'
#SBATCH --time=1-12 --mem=4G
#SBATCH -a 0-9%2 -d afterok:1 -C a&b
#SBATCH -N 1 -n 2 -c 2 --gres=gpu:a100:1 --export=ALL,A=b -o out-%j --signal=B:USR1@60
#PBS -l walltime=1:00:00
srun python train.py
"""
APP_JSON = """\
{
  "id": "/lab/web",
  "cmd": "serve",
  "instances": 2,
  "mem": 128,
  "constraints": [["hostname", "UNIQUE"]],
  "portDefinitions": [{"port": 0, "name": "http"}],
  "healthChecks": [{"protocol": "HTTP", "path": "/", "intervalSeconds": 2}],
  "upgradeStrategy": {"minimumHealthCapacity": 1, "maximumOverCapacity": 0.5}
}
"""
APP_YAML = """\
id: /lab/monitor
cmd: "watch"
instances: *
backoffSeconds: 2
env:
  DEBUG: off
"""
LUA = """\
function slurm_job_submit(job, partitions, uid)
  job.comment = "seen"
  return slurm.SUCCESS
end
"""
JOB_CONF = """\
name: "mlp"
gpu: [0, 1]
cluster {
  nworker_groups: 2
  server_worker_separate: true
}
"""
LWF_XML = """\
<?xml version="1.0"?>
<lease-workload name="one">
  <site>
    <resource-types names="CPU Memory"/>
    <nodes><node-set numnodes="2"><res type="CPU" amount="100"/><res type="Memory" amount="1024"/></node-set></nodes>
  </site>
  <lease-requests>
    <lease-request arrival="00:10:00">
      <lease id="1" preemptible="true">
        <nodes><node-set numnodes="2"><res type="CPU" amount="100"/><res type="Memory" amount="64"/></node-set></nodes>
        <start><exact time="00:30:00"/></start>
        <duration time="01:00:00"/>
        <software><disk-image id="a.img" size="1024"/></software>
      </lease>
    </lease-request>
  </lease-requests>
</lease-workload>
"""
LWF_TEXT = '0 -1 3600 1800 2 1 1024 0 "a.img" 600\n900 1800 600 600 1 1 512 0 b.img 0\n'
SWF = "; MaxProcs: 8\n1 0 5 100 2 -1 -1 2 200 -1 1 7 1 1 1 1 -1 -1\n2 9 5 50 4 -1 -1 4 60 2048 1 8 1 1 1 1 -1 -1\n"
HAIZEA = """\
[scheduling]
  backfilling: aggressive
  suspension: "all"
  suspend-rate: 32
  migration: yes
[simulation]
  resources: 4 CPU:100 Memory:1024
"""

FORMATS = {
    "cluster file": Format("cluster.yaml", load_cluster, CLUSTER),
    "job file": Format("job.yaml", lambda path: read_job(None, path, {}), JOB),
    "cluster upkeep": Format("cluster.yaml", load_cluster, UPKEEP),
    "experiment": Format("job.yaml", lambda path: read_job(None, path, {}), EXPERIMENT),
    "defaults": Format(".workbench.yaml", defaults, 'mem: 4G\nsetup: "module load a"\nenv:\n  SEED: 1\n'),
    "conda": Format("environment.yml", needs, CONDA),
    "app container": Format("app.json", lambda path: read_app(path).definition, APP_CONTAINER, ""),
    "dotenv": Format("lab.env", lambda path: read_job("fit", None, {"env_file": path}).request.env, DOTENV),
    "parameters": Format("runs.csv", lambda path: sweep(params=path), PARAMS, ""),
    "requirements": Format("requirements.txt", needs, REQUIREMENTS),
    "pyproject": Format("pyproject.toml", needs, PYPROJECT),
    "uv.lock": Format("uv.lock", needs_beside("pyproject.toml", LOCKED_PROJECT), LOCK),
    "inline metadata": Format("fit.py", needs, SCRIPT),
    ".python-version": Format(".python-version", needs_beside("pyproject.toml", LOCKED_PROJECT), "3.11\n"),
    "batch script": Format("job.sbatch", batch_options, BATCH),
    "policy": Format("policy.lua", read_script, LUA, "-- {}"),
    "app JSON": Format("app.json", lambda path: read_app(path).definition, APP_JSON, ""),
    "app YAML": Format("app.yaml", lambda path: read_app(path).definition, APP_YAML),
    "job.conf": Format("job.conf", lambda path: singa.read_job_conf(path)[1:3], JOB_CONF),
    "singa.conf": Format(
        "singa.conf",
        lambda path: singa.parse_singa_conf(read_bytes(path, MAX_TEXT_BYTES), path).zookeeper_host,
        'zookeeper_host: "zoo:2181"\nlog_dir: "/tmp/log"\n',
    ),
    "scheduler.conf": Format(
        "scheduler.conf", lambda path: singa.read_scheduler_conf(path).namenode, 'namenode: "n0:9000"\njob_counter: 1\n'
    ),
    "LWF XML": Format("trace.lwf", trace, LWF_XML, "<!-- {} -->"),
    "LWF text": Format("trace.lwf", trace, LWF_TEXT),
    "SWF": Format("trace.swf", trace, SWF, "; {}"),
    "Haizea INI": Format("haizea.conf", read_haizea_config, HAIZEA),
    "theme": Format(
        "mine.yaml", lambda path: read_theme(Path(path)), (bundled_folder("themes") / "dark.yaml").read_text()
    ),
    "keys": Format("keys.yaml", keys, 'jobs.logs: "f5"\njobs.why:\n  - ctrl+y\n  - f6\n'),
    ".gitignore": Format(".gitignore", ignored, "*.pt\n!keep.pt\n/data/\nout[0-9]\n"),
}

NOW = datetime(2030, 1, 1, tzinfo=UTC)
WORDS = {
    "duration": (units.parse_duration, ("1h30m", "2-12:00:00", "1.5 days")),
    "size": (units.parse_size, ("1.5g", "16 gib")),
    "CPUs": (units.parse_cpus, ("0.5",)),
    "time": (lambda text: times.parse_time(text, NOW), ("fri 18:00", "+2h", "9998-12-31t23:59+01:00", "0001-01-02")),
    "array": (arrays.parse_array, ("0-99%8", "1,3,5-20:5")),
    "host range": (hostnames.expand, ("gpu[01-04,7],big", "r[1-2]n[1-2]")),
    "destination": (hosts.parse_destination, ("lab@gpu1:2222",)),
    "constraint": (lambda text: read_constraints(Node(text)), ("rack:like:(a|b)[0-9]{1,2}.*", "rack:max_per:2")),
    "grid": (lambda text: sweep(grid=text), ("lr=00-15:5", "lr=0.1,1e-3")),
    "from": (lambda text: read_job("fit", None, {"from": text}).request.inputs, ("13.4:out/model.pt",)),
    "data": (
        lambda text: read_job("fit", None, {"data": text}).stage,
        ("https://u:p@example.org:81/a.tar:set", "/bin:a"),
    ),
    "image": (lambda text: read_image(Node(text)), ("docker://example.org:5000/lab/fit:1.2", "fit@sha256:" + "a" * 64)),
    "port": (parse_port, ("8080:auto", "80")),
    "series": (
        lambda text: read_reservation(dict(zip(("repeat", "count", "for", "at"), text.split(), strict=False))),
        ("weekly 12 2h 2090-01-31t14:00", "daily 366 1d 9997-12-01"),
    ),
    "period": (lambda text: read_period(text, None), ("2020-01-31t14:00", "7d ago", "mon 9:00", "yesterday")),
    "filter": (lambda text: read_filters({"state": text}, JOB_STATES), ("running, held",)),
    "site": (site.parse_site, ("4x8x16g",)),
    "Slurm time": (syntax.parse_minutes, ("1-12:30", "unlimited")),
    "Slurm size": (syntax.parse_memory, ("4gb",)),
    "Slurm instant": (syntax.parse_instant, ("12/31/30-4:30", "2090-01-31t14:00", "4:30pm", "now+1hour")),
    "Slurm dependency": (syntax.parse_dependencies, ("afterok:1:2,singleton", "after:1+5?afterany:2")),
    "Slurm features": (syntax.parse_features, ("(a|b)&[c|d]",)),
    "Slurm GPUs": (task_layout.parse_gpus, ("gpu:a100:2", "gres/gpu=2")),
}
