import shlex

import pytest

from workbench.tui.dialogs.job_form import check, command_line, command_of


@pytest.mark.parametrize(
    ("typed", "command"),
    [
        ("python train.py --lr=0.1", ["python", "train.py", "--lr=0.1"]),
        ("""echo 'a $b' "c d" """, ["echo", "a $b", "c d"]),
        ("echo $HOME", "echo $HOME"),
        ('echo "$HOME"', 'echo "$HOME"'),
        ("make && make test", "make && make test"),
        ("DEBUG=1 python x.py", "DEBUG=1 python x.py"),
        ("exit 3", "exit 3"),
        ("echo 'open", "echo 'open"),
    ],
)
def test_a_shell_is_used_only_where_the_line_needs_one(typed, command):
    assert command_of({"command": typed}) == command


def test_the_command_line_repeats_the_form():
    form = {"command": "ls | wc", "name": "a b", "mem": " ", "env": "A=1 'B=x y'", "hold": True, "export": False}
    expected = ["workbench", "submit", "--name", "a b", "--env", "A=1", "--env", "B=x y", "--hold"]
    assert shlex.split(command_line(form)) == [*expected, "--", "bash", "-c", "ls | wc"]


def test_every_wrong_field_is_named_at_once():
    errors = check({"command": "", "cpus": "2", "mem": "lots", "time": "5", "env": "A='1"})
    assert list(errors) == ["command", "mem", "time", "env"]
    assert errors["time"].startswith("'5' has no unit")
