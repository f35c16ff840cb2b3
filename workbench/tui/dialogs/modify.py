"""The form that changes jobs after they were submitted."""

import shlex
from collections.abc import Iterator, Sequence
from typing import Any

from textual.containers import Vertical
from textual.widget import Widget

from workbench.client.client import Client
from workbench.formats.job.options import CHANGE_OPTIONS
from workbench.model.errors import InputError
from workbench.protocol.views import Job
from workbench.tui import cells
from workbench.tui.context import context_of
from workbench.tui.dialogs.form import FormField, FormScreen, Problems
from workbench.tui.dialogs.job_form import Form, check_flags, flag_words, flags_of, form_of

# The time limit is what changes most often, so it has the focus.
_NAMES = [each.name for each in sorted(CHANGE_OPTIONS, key=lambda each: (each.name != "time", each.kind == "switch"))]
_ROWS = [_NAMES[start : start + 3] for start in range(0, len(_NAMES), 3)]
CLEAR = "-"
_OPTIONS = {field.name: field for field in CHANGE_OPTIONS}
_SWITCHES = [field.name for field in CHANGE_OPTIONS if field.kind == "switch"]
_ANSWERS = {"": False, "yes": True, "y": True, "no": False, "n": False, CLEAR: False}
"""Switches are typed, since a tick box has no way to say "as it is"."""


def _answer(form: Form, name: str) -> str:
    return str(form[name]).strip().lower()


def _cleared(form: Form) -> list[str]:
    def clears(name: str) -> bool:
        return _answer(form, name) in ((CLEAR, "no", "n") if name in _SWITCHES else (CLEAR,))

    return list(filter(clears, form))


def _typed(form: Form) -> Form:
    switches = {name: _ANSWERS.get(_answer(form, name), False) for name in _SWITCHES}
    return {**form, **dict.fromkeys(_cleared(form), ""), **switches}


class ModifyForm(FormScreen[list[Job]]):
    """Fields start empty, over what the jobs have now, so that only what is typed changes."""

    VERB = "Modify"
    DEFAULT_CSS = "ModifyForm FormField Label { min-width: 12; }"

    def __init__(self, jobs: Sequence[Job]) -> None:
        self._what = f"job {jobs[0].id}" if len(jobs) == 1 else cells.count(len(jobs), "job")
        names = ", ".join(job.name for job in jobs[:4]) + ", …" * (len(jobs) > 4)
        super().__init__({}, f"Modify {self._what}: {names}")
        self._jobs = jobs

    def groups(self) -> Iterator[Widget]:
        present = [form_of(job) for job in self._jobs]

        def field(name: str) -> FormField:
            is_switch = name in _SWITCHES
            values = {("yes" if form[name] else "no") if is_switch else str(form[name]) for form in present}
            how = "Type yes or no." if is_switch else f"“{CLEAR}” clears it."
            help = f"{_OPTIONS[name].help.partition(' Default:')[0]} Left empty, it stays. {how}"
            return FormField(name, "", help, values.pop() if len(values) == 1 else "(various)")

        yield Vertical(*(part for names in _ROWS for part in self.row(list(map(field, names)))), classes="group")

    def command_line(self, form: Form) -> str:
        off = [name for name in _cleared(form) if name in _SWITCHES]
        cleared = [word for name in _cleared(form) if name not in off for word in (f"--{name.replace('_', '-')}", "")]
        remark = f"  # no flag turns off {' or '.join(off)}" if off else ""
        ids = (str(job.id) for job in self._jobs)
        return shlex.join(["workbench", "modify", *ids, *flag_words(_typed(form)), *cleared]) + remark

    def check(self, form: Form) -> Problems:
        unclear = {name: "Type yes or no." for name in _SWITCHES if _answer(form, name) not in _ANSWERS}
        return check_flags(_typed(form)) | unclear

    def send(self, client: Client, form: Form) -> list[Job]:
        flags: dict[str, Any] = flags_of(_typed(form)) | dict.fromkeys(_cleared(form), "")
        if not flags:
            raise InputError("Fill in what is to change.")
        return client.modify(*(str(job.id) for job in self._jobs), **flags)

    def succeeded(self, jobs: list[Job]) -> None:
        notes = dict.fromkeys(note for job in jobs for note in job.notes)
        context_of(self).report(f"Modified {self._what}.", list(notes))
        self.dismiss(jobs)
