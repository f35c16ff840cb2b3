import pytest

from workbench.formats.job.reading import read_job
from workbench.model.errors import InputError

DOTENV = "# Keys\nexport A=1\n\nB = \"two words\" # why\nC='a\nb'\nEMPTY=\nURL=x#y\n"


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MINE", "from the shell")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_dotenv_file_reads_alike_however_it_was_saved(tmp_path, encoding, newline):
    (tmp_path / ".env").write_text(DOTENV, encoding, newline=newline)
    env = read_job("true", None, {"env_file": ".env"}).request.env
    assert env == {"A": "1", "B": "two words", "C": "a\nb", "EMPTY": "", "URL": "x#y"}


def test_flags_win_over_the_job_file_and_stated_values_over_files(tmp_path):
    (tmp_path / "conf").mkdir()
    (tmp_path / "conf/job.yaml").write_text("command: a\nenv_file: base.env\nenv: {B: job, C: job}\nsecret: A")
    (tmp_path / "conf/base.env").write_text("A=base\nB=base")
    (tmp_path / "more.env").write_text("C=more\nD=more")
    spec = read_job(None, "conf/job.yaml", {"env_file": "more.env", "env": ["D=flag", "MINE"], "secret": ["D"]})
    assert spec.request.env == {"B": "job", "C": "more", "MINE": "from the shell"}
    assert (spec.request.secret, spec.secrets) == (("A", "D"), {"A": "base", "D": "flag"})


@pytest.mark.parametrize(
    "line", ['KEY="hunter2', "KEY hunter2", "hunter2", "my-key=hunter2", "KEY: hunter2", "A=“hunter2”"]
)
def test_a_bad_line_is_named_and_not_quoted(tmp_path, line):
    (tmp_path / ".env").write_text(f"A=1\n\n{line}\n")
    with pytest.raises(InputError, match=r"\.env, line 3") as refusal:
        read_job("true", None, {"env_file": ".env"})
    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize(
    ("flags", "advice"),
    [
        ({"env": "UNSET"}, "Export it"),
        ({"secret": "UNSET"}, "Export it"),
        ({"secret": "A=hunter2"}, "only a variable's"),
    ],
)
def test_a_variable_without_a_value_is_refused(flags, advice):
    with pytest.raises(InputError, match=advice) as refusal:
        read_job("true", None, flags)
    assert "hunter2" not in str(refusal.value)


def test_a_secret_is_in_no_other_variable_note_or_staged_file(tmp_path):
    token = "hunter2$hunter2$"
    for name, text in {".env": "KEY=old", ".env.local": f"KEY={token}\nURL=https://{token}@a", "plain": "A=1"}.items():
        (tmp_path / name).write_text(text)
    flags = {"env_file": [".env", ".env.local", "plain"], "env": ["PIN=1$a"], "secret": ["KEY", "PIN"]}
    spec = read_job("true", None, flags)
    assert (spec.request.env, spec.request.secret, spec.notes) == ({"A": "1"}, ("KEY", "PIN", "URL"), ())
    assert spec.secret_files == {str(tmp_path / ".env"), str(tmp_path / ".env.local")}
