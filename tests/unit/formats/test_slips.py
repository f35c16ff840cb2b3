"""What people type by a slip or from another tool's habit. Each gets its meaning, a note or an error with the fix."""

import io
import os
import random
import subprocess
import tarfile

import pytest

from workbench.formats.deps.reading import read_needs
from workbench.formats.job.defaults import find_defaults
from workbench.formats.job.placeholders import fill_command
from workbench.formats.job.reading import read_job
from workbench.model.errors import InputError
from workbench.model.sweep import variable


@pytest.mark.parametrize(
    "values", ["[0.1,0.01]", "0..4", "{0..4}", "0\u20134", "0:10:2", "range(5)", "1;2", "0.1 0.01"]
)
def test_a_list_or_range_in_another_syntax_gets_a_note(values):
    [note] = read_job("fit {a}", None, {"grid": f"a={values}"}).notes
    assert "Write a list as a=0.1,0.01, a range as a=0-4" in note


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("a;b\n0,1;x\n", "one of a is '0,1'. If that is a number, save it with a decimal point"),
        ("a,b\n1,x \n", "one of b is 'x '"),
    ],
)
def test_what_a_spreadsheet_adds_to_a_value_gets_a_note(tmp_path, text, words):
    (path := tmp_path / "runs.csv").write_text(text)
    [note] = read_job("fit {a} {b}", None, {"params": str(path)}).notes
    assert words in note


@pytest.mark.parametrize(
    ("text", "words"), [("a,A\n1,2\n", "line 1: the parameters a and A"), ("a\n1\n" + "x" * 20_000, "line 3: a value")]
)
def test_a_fault_in_a_table_is_named_with_its_line(tmp_path, text, words):
    (path := tmp_path / "runs.csv").write_text(text)
    with pytest.raises(InputError, match=f"runs.csv, {words}"):
        read_job("fit", None, {"params": str(path)})


def test_a_comment_is_no_value_of_a_variable(tmp_path):
    (path := tmp_path / ".env").write_text("A= # fill in\nB=#fff\nC=x # y\nD='# z'\n")
    assert read_job("fit", None, {"env_file": str(path)}).request.env == {"A": "", "B": "#fff", "C": "x", "D": "# z"}


def test_a_task_is_named_in_slurms_way_too():
    assert str(read_job("fit", None, {"from": "13_4: out"}).request.inputs[0]) == "13.4:out"


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        ("requirements.txt", "a\n--index_url x\n", "line 2: '--index_url' is no option .* '--index-url'"),
        ("requirements.txt", "-i\nhttps://example.org\n", "line 1: --index-url needs a value"),
        ("requirements.txt", "a @ file:///croot/a_1/work\n", "line 1: .*pip list --format=freeze"),
        ("requirements.txt", "\u2013r more.txt\n", "line 1: .*long dash"),
        ("fit.py", "#!/bin/python\n# /// script\n# dependencies = [a]\n# ///\n", "at line 3"),
        ("fit.py", "\n# /// script\n# dependencies = []\nimport os\n", "line 2: this block is not closed"),
    ],
)
def test_a_fault_among_dependencies_is_named_with_its_line(tmp_path, name, text, words):
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=f"{name}.*{words}"):
        read_needs(str(tmp_path / name))


def test_two_slashes_are_a_folder_like_any_other(tmp_path):
    (tmp_path / "requirements.txt").write_text("// a comment in another language\n")
    with pytest.raises(InputError, match="line 1"):
        read_needs(str(tmp_path / "requirements.txt"))
    (tmp_path / "requirements.txt").write_text("//\n")
    assert list(read_needs(str(tmp_path / "requirements.txt")).projects) == ["//"]


def test_includes_have_a_depth(tmp_path):
    for number in range(40):
        (tmp_path / f"{number}.txt").write_text(f"-r {number + 1}.txt\n")
    with pytest.raises(InputError, match=r"32\.txt, line 1: .* 32 deep"):
        read_needs(str(tmp_path / "0.txt"))


@pytest.mark.parametrize("packing", ["gz", "xz"])
def test_a_damaged_image_is_refused_or_left_to_its_runtime(tmp_path, packing):
    rng, packed, refused = random.Random(1), io.BytesIO(), 0
    with tarfile.open(fileobj=packed, mode=f"w:{packing}") as archive:
        for name in ("a", "b", "manifest.json"):
            (member := tarfile.TarInfo(name)).size = 30_000
            archive.addfile(member, io.BytesIO(bytes(rng.choices(b"abcdef", k=member.size))))
    for place in range(20, packed.tell(), 997):
        (tmp_path / "a.tar").write_bytes(packed.getvalue()[:place] + b"\xff" * 9 + packed.getvalue()[place:])
        try:
            read_job("fit", None, {"image": str(tmp_path / "a.tar")})
        except InputError:
            refused += 1
    assert refused


@pytest.mark.skipif(os.getuid() != 0, reason="only root can give a file away")
def test_defaults_that_a_stranger_left_in_an_open_folder_are_refused(tmp_path, monkeypatch):
    (tmp_path / ".workbench.yaml").write_text("setup: anything\n")
    os.chown(tmp_path / ".workbench.yaml", 12345, 12345)
    monkeypatch.chdir(tmp_path)
    assert find_defaults() is not None
    tmp_path.chmod(0o1777)
    with pytest.raises(InputError, match="another user's"):
        find_defaults()


_PLACES = (
    "printf %s {a}",
    "printf %s '{a}'",
    'printf %s "{a}"',
    'printf %s "$(printf %s {a})"',
    'printf %s "`printf %s {a}`"',
    "(printf %s {a})",
    'printf %s "${UNSET:-{a}}"',
    'printf %s "$(cat <<END\n{a}\nEND\n)"',
    "printf %s \"$(cat <<'END'\n{a}\nEND\n)\"",
    "printf %s \"$(cat <<'THE-END'\n{a}\nTHE-END\n)\"",
    'printf %s "$(case x in x) printf %s {a};; esac)"',
)
_BEFORE = (
    "",
    "# it's\n",
    ": \\' \\\"\n",
    "n=1; : $((1<<n))\n",
    ": <<END\nit's\nEND\n",
    ": <<'A-B'\nit's\nA-B\n",
    ": a#b\n",
)
_PIECES = (*" '\"`\\$*;&|(){}#~\t", "$(echo no)", "\nEND\necho no", "x", "{a}", "\nx")


@pytest.mark.parametrize("shell", ["sh", "bash"])
def test_no_value_is_read_as_code_in_any_script(shell):
    rng = random.Random(shell)
    for _ in range(int(os.environ.get("FUZZ_ROUNDS", "150")) // 3):
        value = "".join(rng.choices(_PIECES, k=rng.randint(1, 4)))
        script = fill_command(rng.choice(_BEFORE) + rng.choice(_PLACES), {"a": value})
        done = subprocess.run([shell, "-c", script], env=os.environ | {variable("a"): value}, capture_output=True)
        assert done.stdout.decode() == value, script
