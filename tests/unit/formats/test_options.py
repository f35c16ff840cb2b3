"""What follows from the table of job options."""

from datetime import UTC, datetime

import msgspec

from workbench.controller.access.caller import Caller
from workbench.controller.access.redaction import as_seen_by
from workbench.formats.job.options import OPTIONS, RESERVATION_OPTIONS, JobFlags, ReservationFlags
from workbench.formats.job.reading import read_job
from workbench.model.request import JobRequest
from workbench.protocol import views
from workbench.tui.dialogs.job_form import flags_of, form_of

REQUIRED = dict.fromkeys(field.name for field in msgspec.structs.fields(views.Job) if field.required)


def job(**fields):
    usual = {"user": "ada", "role": "ada", "command": "fit", "state": "waiting", "nodes": 1, "hosts": [], "after": []}
    return views.Job(**REQUIRED | usual | {"submitted_at": datetime.now(UTC)} | fields)


def keywords(options):
    return {name for each in options for name in (each.name, *each.aliases)} - {"in", "for", "from"}


def test_every_option_is_a_typed_keyword_and_names_real_fields():
    assert set(JobFlags.__annotations__) == keywords(OPTIONS)
    assert set(ReservationFlags.__annotations__) >= keywords(RESERVATION_OPTIONS)
    assert {each.attribute for each in OPTIONS} - set(JobRequest.__struct_fields__) == {
        "env_file",
        "no_defaults",
        "stage",
        "unpack",
    }
    assert {each.json for each in OPTIONS if each.json} <= set(views.Job.__struct_fields__)


def test_a_clone_reads_back_as_the_same_request(monkeypatch):
    monkeypatch.setenv("TOKEN", "x")
    same = {"mem_mb": 1537, "time_s": 86_401, "env": {"A": "two words"}, "setup": "a && b", "nice": -3, "retries": 2}
    listed = {"hosts": ["n1", "n2"], "collect": ["a b", "c"]}
    original = job(cpus=0.125, options={"secret": ["TOKEN"]}, **same, **listed)
    request = read_job("fit", None, flags_of(form_of(original))).request
    expected = {name: tuple(value) for name, value in listed.items()}
    assert request == JobRequest(command="fit", cpus_milli=125, secret=("TOKEN",), **same, **expected)


def test_what_is_not_known_to_be_public_is_hidden_from_other_members():
    private = {"env": {"A": "1"}, "setup": "a", "stage": ["b"], "slurm": {"c": 1}}
    own = job(name="fit", cpus=2, options={"secret": ["TOKEN"], "novel": 1}, **private)
    assert as_seen_by(Caller("ada", 1), own) is own
    assert as_seen_by(Caller("bo", 1), own) == job(name="fit", cpus=2, submitted_at=own.submitted_at)
