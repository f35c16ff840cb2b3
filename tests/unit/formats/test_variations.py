"""Every format, saved in the ways that people save it: it reads like the clean file, or the error names the cause."""

import os
import re
import subprocess

import pytest

from tests.unit.formats.samples import FORMATS, WORDS
from workbench.formats.job.reading import read_job
from workbench.formats.text import textfile
from workbench.model.errors import InputError

# Each has a change, and what its refusal must say. One without a cause may not be refused.
SAVINGS = {
    "BOM": (lambda text: text.encode("utf-8-sig"), None),
    "CRLF": (lambda text: text.replace("\n", "\r\n").encode(), None),
    "lone CR": (lambda text: text.replace("\n", "\r").encode(), None),
    "UTF-16": (lambda text: text.replace("\n", "\r\n").encode("utf-16"), None),
    "UTF-16 BE": (lambda text: ("\ufeff" + text).encode("utf-16-be"), None),
    "UTF-16 without BOM": (lambda text: text.encode("utf-16-le"), None),
}
TYPINGS = {
    "blank lines": (lambda text: text.replace("\n", "\n\n"), None),
    "leading blank line": (lambda text: "\n" + text, None),
    "trailing spaces": (lambda text: text.replace("\n", "  \n"), None),
    "no final newline": (lambda text: text.rstrip("\n"), None),
    "tabs as indent": (lambda text: text.replace("  ", "\t"), "not tabs"),
    "tabs between words": (lambda text: re.sub(r"(?<=[:\dH]) ", "\t", text), None),
    "no-break indent": (lambda text: text.replace("  ", "\u00a0\u00a0"), "no-break space|00A0"),
    "no-break between words": (lambda text: re.sub(r"(?<=[:\dH]) ", "\u00a0", text), "no-break space|00A0"),
    "curly quotes": (lambda text: re.sub(r'"(.*?)"', "\u201c\\1\u201d", text), "curly|straight|plain quotes"),
    "capital keys": (
        lambda text: re.sub(r"(?m)^(\s*\"?)([a-z][\w.-]*)(?=\"?:)", lambda key: key[1] + key[2].upper(), text),
        "Did you mean",
    ),
    "capital words": (
        lambda text: re.sub(r"\b(true|false|yes|suspend|simulated|aggressive|f5)\b", lambda w: w[0].title(), text),
        "true",
    ),
}


_FOUND_BY_NAME = (".gitignore", ".python-version", "uv.lock")
"""Nobody names these, and what is no file counts as absent."""


def check_reads_alike(tmp_path, kind, data, cause):
    sample, path = FORMATS[kind], tmp_path / FORMATS[kind].file
    path.write_text(sample.text)
    clean = sample.read(str(path))
    assert clean
    path.write_bytes(data)
    try:
        assert sample.read(str(path)) == clean
    except InputError as error:
        assert cause and re.search(cause, str(error).replace(str(tmp_path), "")), error
        assert sample.file in str(error)


@pytest.mark.parametrize("kind", FORMATS)
def test_a_file_reads_alike_however_it_was_saved(tmp_path, kind):
    for change, cause in SAVINGS.values():
        check_reads_alike(tmp_path, kind, change(FORMATS[kind].text), cause)


# What is typed in a policy is Lua's to judge.
@pytest.mark.parametrize("kind", [kind for kind in FORMATS if kind != "policy"])
@pytest.mark.parametrize("typing", TYPINGS)
def test_a_file_reads_alike_however_it_was_typed(tmp_path, kind, typing):
    change, cause = TYPINGS[typing]
    if (kind, typing) == ("parameters", "trailing spaces"):
        cause = "no space follows"
    check_reads_alike(tmp_path, kind, change(FORMATS[kind].text).encode(), cause)


@pytest.mark.parametrize("kind", [kind for kind in FORMATS if FORMATS[kind].comment and kind != "policy"])
@pytest.mark.parametrize(("encoding", "cause"), [("utf-8", None), ("latin-1", r"line \d+: this is not UTF-8")])
def test_an_accent_in_a_comment_changes_nothing(tmp_path, kind, encoding, cause):
    sample = FORMATS[kind]
    check_reads_alike(tmp_path, kind, (sample.text + sample.comment.format("café")).encode(encoding), cause)


@pytest.mark.parametrize("kind", [kind for kind in FORMATS if kind not in _FOUND_BY_NAME])
def test_what_stands_in_place_of_a_file_is_named(tmp_path, monkeypatch, kind):
    monkeypatch.setattr(textfile, "WRITER_WAIT_S", 0)
    makers = {"is a folder": os.mkdir, "is a pipe": os.mkfifo}
    # Permissions do not bind root, but nobody can read this file from its start.
    makers["cannot be read"] = lambda path: os.symlink("/proc/self/mem", path)
    for number, (cause, make) in enumerate(makers.items()):
        (tmp_path / str(number)).mkdir()
        make(path := str(tmp_path / str(number) / FORMATS[kind].file))
        with pytest.raises(InputError, match=f"{cause}|holds no file that --deps reads"):
            FORMATS[kind].read(path)


def test_a_pipe_with_a_writer_is_read_to_its_end(monkeypatch):
    monkeypatch.setattr(textfile, "WRITER_WAIT_S", 0)
    with subprocess.Popen(["sh", "-c", "echo 'name: a'; echo 'command: b'"], stdout=subprocess.PIPE) as writer:
        assert read_job(None, f"/dev/fd/{writer.stdout.fileno()}", {}).request.command == "b"


def test_yaml_guesses_no_types(tmp_path):
    words = ["1:30:00", "12:30", "off", "no", "3.10", "010", "1e3", "0x1f", "2030-01-01", ".inf", "null"]
    (path := tmp_path / "job.yaml").write_text("command:\n" + "".join(f"  - {word}\n" for word in words))
    assert read_job(None, str(path), {}).request.command == tuple(words)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("time: 12:30", "ambiguous"),
        ("collect: *", "in quotes"),
        ("host: [gpu[1-4]]", "range in quotes"),
        ("command: again", "given twice"),
        ("setup: module\u00a0load", "no-break space"),
    ],
)
def test_the_traps_of_yaml_are_named(tmp_path, line, cause):
    (path := tmp_path / "job.yaml").write_text(f"command: run\n{line}\n")
    with pytest.raises(InputError, match=f"line 2: .*{cause}"):
        read_job(None, str(path), {})


@pytest.mark.parametrize("kind", WORDS)
def test_a_word_reads_alike_in_capitals_and_among_spaces(kind):
    parse, (word, *_) = WORDS[kind]
    changes = [f" {word} ", f"{word}\t", f"{word}\r", f"{word}\u00a0", word.replace(" ", "\u00a0")]
    if kind == "constraint":  # Its value is the user's own text.
        changes = [" " + word.replace("like", "LIKE")]
    elif kind not in (
        "grid",
        "from",
        "data",
        "image",
        "host range",
        "destination",
        "Slurm features",
        "Slurm GPUs",
    ):  # Names keep their case.
        changes.append(word.upper())
    for changed in changes:
        assert parse(changed) == parse(word), changed
