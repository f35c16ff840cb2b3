"""A command declares only the job options that its words name, and must read them as if it had declared all."""

import pytest
import typer

from workbench.cli.registry import _load
from workbench.model.errors import WorkbenchError


def outcome(command, name, words):
    try:
        context = command.make_context(name, list(words))
    except typer.TyperException as error:
        return error.format_message()
    except WorkbenchError as error:
        return str(error)
    return {key: value for key, value in context.params.items() if value}


@pytest.mark.parametrize("name", ["submit", "run", "shell", "rerun", "reserve", "modify", "singa"])
@pytest.mark.parametrize(
    "line",
    [
        "",
        "1 --cpus 2 --mem=1G --json",
        "--host a --host b --exclusive --dry-run -- python --cpus 3 -h",
        "1 --cpu 2",
        "1 --nice -5",
        "--name -- --cpus 2",
        "--name --cpus",
        "--for 1h --keep",
        "1 --cpus",
    ],
)
def test_words_read_as_with_every_option(name, line):
    words = line.split()
    assert outcome(_load(name, words), name, words) == outcome(_load(name), name, words)


def test_only_the_named_options_are_declared():
    command = _load("submit", ["--cpus=2", "--json", "--", "python", "-u", "train.py"])
    assert [each.name for each in command.params] == ["file", "dry_run", "as_json", "cpus"]
