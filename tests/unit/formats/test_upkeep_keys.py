"""The cluster file's keys for notices and the health check, and the addresses that members may choose."""

import json

import pytest

from workbench.formats.cluster.file import load_cluster
from workbench.model.errors import InputError, WorkbenchError
from workbench.model.notices import ENDS, kinds_of


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "lab.yaml").write_text(f"hosts: [a]\n{text}\n")
        return load_cluster(str(tmp_path / "lab.yaml"))

    return read


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("notices: [{to: 'json://a', events: [hots.*]}]", "matches no event"),
        ("notices: [{events: [host.*]}]", "say where"),
        ("notices: [ops@example.org]", "Apprise URL"),
        ("member_notices: {schemes: [ntfy]}", "any server"),
        ("member_notices: {schemes: ['mailto://smtp.example.org']}", "`domains`"),
        ("member_notices: {mail: 'mailto://a'}", "both or neither"),
        ("health_check: {every: 5m}", "give a `command`"),
        ("health_check: {command: 'true', every: 0s}", "every"),
        ('health_check: "\'./a"', "not closed"),
    ],
)
def test_a_mistake_is_named_with_its_line(read, text, words):
    with pytest.raises(InputError, match=r"lab.yaml, line 2") as error:
        read(text)
    assert words in str(error.value)


def test_a_check_beside_the_file_is_sent_and_any_other_is_the_hosts_own(read, tmp_path):
    sent = read("health_check: {command: ['./my check', 'a b']}").health_check
    assert (sent.script, sent.command[-1]) == (str(tmp_path / "my check"), "\"$0\" 'a b'")
    assert read("health_check: /usr/sbin/nhc -t 30").health_check.script is None


def test_job_ended_stands_for_every_end(read):
    assert kinds_of(read("notices: {to: ./url, events: Job.Ended}").notices[0].events) == set(ENDS)


@pytest.mark.parametrize(
    "address",
    [
        *("json://example.org/a", "ntfy://ntfy.example.org.example.com/a", "ntfy://ntfy.example.org:81/a"),
        *("ntfy://ntfy.example.org@example.com/a", "ntfy://ntfy.example.org/../a", "slack://a/b/c?template=a"),
        *("slack://a/b/c json://example.com", "slack://a/b/c,json://example.com", "slack://a%3Fb", "/a/file"),
        *("a@example.com", "a@example.org,b@example.com", "a@example.org\nBcc: b", "a@example.com@example.org", ""),
    ],
)
def test_a_member_gets_only_the_addresses_that_are_open(read, address):
    keys = "mail: ./url, domains: example.org, schemes: [Slack, 'ntfy://ntfy.example.org']"
    rules = read(f"member_notices: {{{keys}}}").member_notices
    for allowed in ("slack://T1/B2/C3/#lab", "ntfy://ntfy.example.org/ada", "a.b+c@example.org"):
        assert rules.address(allowed, is_owner=False) == allowed
    with pytest.raises(WorkbenchError):
        rules.address(address, is_owner=False)


@pytest.mark.parametrize("word", ["off", "false", "No"])
def test_a_check_that_is_off_is_no_command(read, word):
    assert read(f"health_check: {word}").health_check is None


@pytest.mark.parametrize("rest", ["\nnvidia-smi", "; nvidia-smi", "&&true", ">/dev/null", ""])
def test_what_follows_a_check_stays_as_it_is(read, tmp_path, rest):
    check = read(f"health_check: {json.dumps('./check' + rest)}").health_check
    assert (check.script, check.command[-1]) == (str(tmp_path / "check"), '"$0"' + rest)
