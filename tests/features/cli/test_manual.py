"""The README and the manual, held against the files, commands and methods that they name."""

import inspect
import re
from pathlib import Path
from typing import get_args

import pytest
import typer

from workbench import Client
from workbench.cli.main import app
from workbench.cli.reference import GENERATED
from workbench.cli.registry import UnparsedCommand
from workbench.formats.cluster.file import load_cluster
from workbench.formats.text.located_values import Node
from workbench.model.reasons import Code

ROOT = Path(__file__).parents[3]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").rglob("*.md"))]
SLURMS_TEXT = {"srun", "salloc", "squeue", "sacct", "scancel", "scontrol", "sinfo", "sacctmgr", "slurm_commands"}
"""Views on what other methods return."""
FOREGROUND_ONLY = {"demo", "serve", "policy_edit"}
CLUSTER_FILE = ROOT / "docs/reference/cluster-file.md"
EVERY_SECTION = """
hosts: [{name: n1, ssh: {user: lab}, reserved: {web: {cpus: 1}}}]
partitions: {campus: {slurm: {login: n2}}}
roles: {web: {max: {cpus: 1}}}
access: {group: root, run_as: submitter, max_services: {cpus: 1}}
scheduling: {order: fair}
health_check: {command: "true"}
notify: {command: "true"}
notices: [{to: "json://127.0.0.1:1"}]
member_notices: {schemes: [slack]}
idle_gpus: {warn_after: 1h}
outside_gpu_use: {ignore_below: 1G}
"""


def prose(page):
    return re.sub(r"(?ms)^ *```.*?^ *```", "", page.read_text())


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", prose(page))
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    for target in re.findall(r"\]\(([^)\s]+)\)", re.sub(r"`[^`\n]*`", "", prose(page))):
        if "://" not in target:
            path, _, anchor = target.partition("#")
            yield (page.parent / path if path else page).resolve(), anchor


def method_names(group, prefix=""):
    context = typer.Context(group)
    for name in group.list_commands(context):
        command = group.get_command(context, name)
        if hasattr(command, "list_commands"):
            yield from method_names(command, f"{name}_")
        else:
            yield prefix + name.replace("-", "_")


def test_every_link_and_anchor_resolves():
    broken = [
        f"{page.name}: {path.name}#{anchor}"
        for page in PAGES
        for path, anchor in links(page)
        if not path.exists() or (anchor and anchor not in anchors(path))
    ]
    assert broken == []


def test_the_readme_leads_to_every_page():
    assert set(PAGES[1:]) - {path for path, _ in links(PAGES[0])} == set()


def test_every_command_and_flag_in_the_manual_exists():
    root = typer.main.get_command(app)
    context, unknown = typer.Context(root), []
    lines = [
        (page.name, line)
        for page in PAGES
        for line in re.findall(r"(?m)(?:^ *(?:\$ )?|`|\$\(|&& )workbench ([a-z][^`#|&;)\n]*)", page.read_text())
    ]
    assert len(lines) > 300
    for page, line in lines:
        name, *words = line.partition(" -- ")[0].split()
        command = root.get_command(context, name)
        if words and words[0] in getattr(command, "commands", ()):
            command = command.commands[words[0]]
        if command is None:
            unknown.append(f"{page}: {name}")
        elif not isinstance(command, UnparsedCommand):
            flags = {flag for each in command.params for flag in (*each.opts, *each.secondary_opts)} | {"--help"}
            used = {word.partition("=")[0] for word in words if re.match(r"--\w", word)}
            unknown += [f"{page}: {name} {flag}" for flag in used - flags]
    assert unknown == []


def test_the_old_settings_in_the_upgrade_steps_load(tmp_path):
    (settings,) = re.findall(r"(?ms)^```yaml\n(.*?)^```", (ROOT / "docs/guides/upgrading.md").read_text())
    (tmp_path / "lab.yaml").write_text(f"hosts: [n1]\n{settings}")
    cluster = load_cluster(tmp_path / "lab.yaml")
    assert (cluster.gpu_ids, cluster.scheduling.placement, cluster.scheduling.max_wait_s) == ("uuid", "spread", None)


@pytest.mark.parametrize("name", GENERATED)
def test_a_generated_page_is_up_to_date(name):
    assert (ROOT / "docs/reference" / name).read_text().split() == GENERATED[name]().split(), "Run `make docs`."


def test_every_key_of_the_cluster_file_is_explained(tmp_path, monkeypatch):
    known, fields = set(), Node.fields
    monkeypatch.setattr(Node, "fields", lambda node, keys, *more: known.update(keys) or fields(node, keys, *more))
    (tmp_path / "lab.yaml").write_text(EVERY_SECTION)
    load_cluster(tmp_path / "lab.yaml")
    assert {"health_check", "stop_after", "max_staged", "poll", "remind_before"} < known
    spans = re.findall(r"`([^`\n]+)`", prose(CLUSTER_FILE))
    assert known - set(re.findall(r"\w+", " ".join(spans))) == set()


def test_the_stated_defaults_of_scheduling_are_the_real_ones(tmp_path):
    section = CLUSTER_FILE.read_text().partition("\n## Scheduling\n")[2].partition("\n## ")[0]
    rows = re.findall(r"(?m)^\| (`.+?`) \| `(.+?)` \|", section)
    stated = [f"{key}: {value}" for keys, value in rows for key in re.findall(r"\w+", keys)]
    assert len(stated) > 20
    (tmp_path / "lab.yaml").write_text(f"hosts: [n1]\nscheduling: {{{', '.join(stated)}}}")
    (tmp_path / "bare.yaml").write_text("hosts: [n1]")
    assert load_cluster(tmp_path / "lab.yaml").scheduling == load_cluster(tmp_path / "bare.yaml").scheduling


def test_every_reason_code_is_explained():
    assert set(get_args(Code)) - set(re.findall(r"`(\w+)`", (ROOT / "docs/reference/reasons.md").read_text())) == set()


def test_every_command_has_a_method_and_every_method_is_in_the_manual():
    public = {name for name, _ in inspect.getmembers(Client, inspect.isroutine) if not name.startswith("_")}
    assert set(method_names(typer.main.get_command(app))) - public == FOREGROUND_ONLY | SLURMS_TEXT
    assert [name for name in public if not inspect.getdoc(getattr(Client, name))] == []
    assert public - set(re.findall(r"(?m)^### (\w+)", GENERATED["client.md"]())) == set()
