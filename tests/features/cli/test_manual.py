"""The README and the manual, held against the files, commands and methods that they name."""

import inspect
import re
from pathlib import Path
from typing import get_args

import typer

from workbench import Client
from workbench.cli.main import app
from workbench.cli.reference import reference
from workbench.model.reasons import Code

ROOT = Path(__file__).parents[3]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").rglob("*.md"))]
SLURMS_TEXT = {"srun", "salloc", "squeue", "sacct", "scancel", "scontrol", "sinfo", "sacctmgr", "slurm_commands"}
"""Views on what other methods return."""
FOREGROUND_ONLY = {"demo", "serve", "policy_edit"}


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


def test_the_command_reference_is_up_to_date():
    assert (ROOT / "docs/reference/commands.md").read_text().split() == reference().split(), "Run `make docs`."


def test_every_reason_code_is_explained():
    assert set(get_args(Code)) - set(re.findall(r"`(\w+)`", (ROOT / "docs/reference/reasons.md").read_text())) == set()


def test_every_command_has_a_method_and_every_method_is_in_the_manual():
    public = {name for name, _ in inspect.getmembers(Client, inspect.isroutine) if not name.startswith("_")}
    assert set(method_names(typer.main.get_command(app))) - public == FOREGROUND_ONLY | SLURMS_TEXT
    assert public - set(re.findall(r"(\w+)\(", (ROOT / "docs/reference/python.md").read_text())) == set()
