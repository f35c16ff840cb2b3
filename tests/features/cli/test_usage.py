import re

import pytest

from workbench.cli import output
from workbench.cli.registry import COMMANDS


def test_every_command_is_listed_and_has_help(offline):
    brief, full = offline("--help").out.partition("Start here:")[2], offline("--help-all").out
    for command in (name for names in COMMANDS.values() for name in names):
        assert command in re.split(r"[,\s]+", brief)
        assert f"\n  {command} " in full
        assert re.match(rf"Usage: (workbench )?{command} ", offline(command, "--help").out)


@pytest.mark.parametrize("command", ["sbatch", "srun", "salloc"])
def test_slurms_ways_to_submit_have_examples_in_their_help(offline, command):
    assert f"workbench {command} -" in offline(command, "--help").out.partition("Examples:")[2]


def test_the_help_ends_with_the_five_first_commands_still_on_a_small_screen(offline, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    screen = "\n".join(offline("--help").out.splitlines()[-23:])
    first = screen.partition("Start here:")[2].partition("\n\n")[0]
    assert re.findall(r"(?m)^  (\w+)  +[A-Z]", first) == ["init", "run", "submit", "jobs", "logs"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("", "needs a terminal"),
        ("sumbit", "Did you mean 'submit'"),
        ("jobs -c lab.yaml", "goes before the command"),
        ("-c lab.yaml jobs", "lab.yaml: no such cluster file"),
        ("submit", "nothing to run"),
        ("submit job.yaml", "job.yaml: no such file"),
        ("run hostname", "put -- before"),
        ("run python train.py", "put -- before"),
        ("run python train.py --epochs 3", "put -- before"),
        ("submit --mem 4X -- true", "'4X' is not a size"),
        ("submit --time 30 -- true", "has no unit"),
        ("submit --stage gone -- true", "gone: no such file or folder"),
        ("show twelve", "not a job id"),
        ("wait 12.3", "Give 12"),
        ("wait 12 --timeout soon", "not a duration"),
        ("init gpu[4-1]", "bad range"),
        ("init gpu1 --identity-file gone", "gone: no such file"),
    ],
)
def test_bad_usage_gets_one_message_and_changes_nothing(offline, tmp_path, words, message):
    outcome = offline(*words.split())
    assert (outcome.status, outcome.out) == (2, "")
    assert message in outcome.err
    assert [path.name for path in tmp_path.iterdir()] == ["project"]


def test_down_and_completion_start_no_controller(offline, spawn, tmp_path):
    def complete(line):
        words = {"COMP_WORDS": line, "COMP_CWORD": str(line.count(" ")), "_WORKBENCH_COMPLETE": "complete_bash"}
        return spawn(env=words).communicate()[0].split()

    assert offline("down").status == 0
    assert sorted(complete("workbench rel")) == ["release", "reload"]
    assert complete("workbench drain lo") == ["localhost"]
    assert complete("workbench show ") == []
    assert not (tmp_path / ".local").exists()


def test_tables_align_wide_characters_and_defuse_escapes(capsys):
    output.print_table([["実験", 1], ["\x1b[m", None], ["e\u0301", 3]])
    assert capsys.readouterr().out.splitlines() == ["実験    1", "\\x1b[m  -", "e\u0301       3"]
