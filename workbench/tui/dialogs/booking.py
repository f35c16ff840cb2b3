"""The forms that book a reservation and extend a lease."""

import shlex
from collections.abc import Callable, Iterator, Sequence
from datetime import datetime
from typing import Any

from textual.binding import Binding
from textual.containers import Vertical
from textual.content import Content
from textual.widget import Widget
from textual.widgets import Input, Static

from workbench.client.client import Client
from workbench.formats.job.options import RESERVATION_OPTIONS
from workbench.formats.job.reading import read_reservation
from workbench.formats.job.values import write_duration
from workbench.formats.text.hostnames import compress
from workbench.formats.text.times import parse_time
from workbench.formats.text.units import parse_duration
from workbench.model.errors import Conflict, InputError
from workbench.protocol.views import FreeSlot, Lease
from workbench.tui import cells
from workbench.tui.context import context_of
from workbench.tui.dialogs.form import FormField, FormScreen, Problems
from workbench.tui.dialogs.job_form import Form, check_flags, flag_words, flags_of
from workbench.tui.polling import Poll
from workbench.tui.settings.hints import key_of

_WHEN = {
    "at": ("When it starts: now, 14:00, fri 18:00, +2h or 2030-01-31 14:00.", "time"),
    "for": ("How long it lasts, such as 1h30m. The shutdown comes out of this.", "duration"),
    "until": ("When it ends, in place of For.", "time"),
}
_ROWS = (("cpus", "mem", "gpus"), ("host", "nodes", "exclusive"), ("name", "role", "force"))
RECHECK_S = 5
TYPING_PAUSE_S = 0.3


def _instant(text: object) -> datetime:
    return parse_time(str(text), datetime.now().astimezone())


def time_text(instant: datetime) -> str:
    """Local time as a field takes it, with the offset only in the hour that the clocks pass twice."""
    local = instant.astimezone()
    text = local.strftime("%Y-%m-%d %H:%M:%S" if local.second else "%Y-%m-%d %H:%M")
    return text if _instant(text) == local else local.isoformat()


def whole_hosts(hosts: Sequence[str]) -> dict[str, str | bool]:
    """A booking of all of these hosts for the next hour."""
    nodes = str(len(hosts)) if hosts[1:] else ""
    return {"at": "now", "for": "1h", "host": compress(hosts), "nodes": nodes, "exclusive": True}


def _problem(parse: Callable[[str], object], text: str) -> str:
    try:
        parse(text)
    except InputError as error:
        return str(error)
    return ""


def _split(form: Form) -> tuple[dict[str, str], Form]:
    """The times that are filled in, and the fields that `submit` has too."""
    when = {name: text for name in _WHEN if (text := str(form[name]).strip())}
    return when, {name: value for name, value in form.items() if name not in _WHEN}


def check_booking(form: Form) -> Problems:
    when, flags = _split(form)
    problems = {name: _problem(parse_duration if name == "for" else _instant, text) for name, text in when.items()}
    if "at" not in when:
        problems["at"] = "Type when it starts, or now."
    if ("for" in when) == ("until" in when):
        problems["for"] = "Fill in either For or Until."
    return {name: problem for name, problem in problems.items() if problem} | check_flags(flags)


def _keywords(form: Form) -> dict[str, Any]:
    when, flags = _split(form)
    now = when["at"].lower() == "now"
    return {
        "at": None if now else when["at"],
        "now": now,
        "for_": when.get("for"),
        "until": when.get("until"),
        **flags_of(flags),
    }


def _stretch(slot: FreeSlot) -> cells.Line:
    start, end = (cells.short_times(it.isoformat(timespec="seconds")) if it else "" for it in (slot.start, slot.end))
    when = f"{start} to {end}" if end else f"from {start} on"
    return [(when, "text"), (f"  {cells.shortened(compress(slot.hosts), 40)}", "muted")]


class LeaseForm(FormScreen[Lease]):
    def refuse(self, message: str, *advice: cells.Line) -> None:
        super().refuse(message.replace("with --force", "with Force on"), *advice)


class BookingForm(LeaseForm):
    """Closes with the new lease."""

    VERB = "Book"
    AUTO_FOCUS = "#field-for Input"
    BINDINGS = [Binding("ctrl+t", "take_earliest", "take the earliest start", priority=True, id="booking.earliest")]

    def __init__(self, form: Form) -> None:
        super().__init__(form, "New booking")
        self._earliest: datetime | None = None
        self._slots = Static(id="slots")
        self._poll = Poll(self, RECHECK_S, self._find_slots, self._show_slots, self._show_no_slots)
        self._asked: Form = {}

    def groups(self) -> Iterator[Widget]:
        when = [FormField(name, self.given.get(name, ""), *texts) for name, texts in _WHEN.items()]
        yield Vertical(*self.row(when), classes="group")
        fields = {field.name: field for field in RESERVATION_OPTIONS}
        rows = [part for names in _ROWS for part in self.row([self.field(fields[name]) for name in names])]
        yield Vertical(*rows, classes="group")
        yield self._slots

    def on_mount(self) -> None:
        self._follow_form()
        self.set_interval(TYPING_PAUSE_S, self._follow_form)

    def _follow_form(self) -> None:
        if self.form != self._asked:
            self._asked, self._earliest = self.form, None
            self._poll.now()
        elif not self.sending:
            self._poll.tick()

    def _find_slots(self, client: Client) -> list[FreeSlot]:
        form = self._asked
        if check_booking(form):
            raise InputError("The free times show here once each field can be read.")
        return client.free_slots(**_keywords(form))

    def _show_slots(self, slots: list[FreeSlot]) -> None:
        if self.form != self._asked:
            return
        if not slots:
            verdict = [("✗ No time is free: the hosts are closed, or held with no time limit.", "bad")]
        elif slots[0].is_as_asked:
            verdict = [("✓ Free at that time.", "good")]
        else:
            self._earliest = slots[0].start
            key = key_of(self.app, "booking.earliest")
            verdict = [("✗ Taken at that time.  ", "warning"), (key, "accent"), (" books the first free slot", "muted")]
        lines = [verdict, *([("  Free  ", "muted"), *_stretch(slot)] for slot in slots)]
        self._slots.update(Content("\n").join(map(cells.to_content, lines)), layout=False)

    def _show_no_slots(self, message: str) -> None:
        self._slots.update(cells.to_content(cells.muted(cells.short_times(message))), layout=False)

    def on_input_changed(self, event: Input.Changed) -> None:
        """What the user types replaces what the form only suggested."""
        assert isinstance(event.input.parent, FormField)
        name = event.input.parent.flag
        if event.value and name in ("cpus", "mem", "gpus") and self.given.get("exclusive"):
            self.given = {**self.given, "exclusive": False}
            self.fill("exclusive", False)
        if event.value and name == "until" and self.form["for"] == self.given.get("for"):
            self.fill("for", "")

    def command_line(self, form: Form) -> str:
        when, flags = _split(form)
        times = [
            ["--now"] if (name, text.lower()) == ("at", "now") else [f"--{name}", text] for name, text in when.items()
        ]
        return shlex.join(["workbench", "reserve", *(word for words in times for word in words), *flag_words(flags)])

    def check(self, form: Form) -> Problems:
        return check_booking(form)

    def send(self, client: Client, form: Form) -> Lease:
        return client.reserve(**_keywords(form))

    def succeeded(self, lease: Lease) -> None:
        booked = f"Booked lease {lease.id} on {compress(lease.hosts)} from {cells.clock(lease.start)}."
        context_of(self).toast("\n".join([booked, *lease.notes]))
        self.dismiss(lease)

    def advise(self, error: Exception) -> list[cells.Line]:
        self._asked = self.form
        self._poll.now()
        self._earliest = error.earliest_start if isinstance(error, Conflict) else None
        if self._earliest is None:
            return []
        when = cells.short_times(self._earliest.isoformat(timespec="seconds"))
        return [[(key_of(self.app, "booking.earliest"), "accent"), (f" books the earliest start, {when}", "text")]]

    def action_take_earliest(self) -> None:
        if self._earliest is None or self.sending or self.form != self._asked:
            return
        when, _ = _split(self.form)
        if "until" in when and not check_booking(self.form):  # The booking keeps its length.
            window = read_reservation(when)
            length_s = (window.until or 0) - (window.at or 0)
            self.fill("until", "")
            self.fill("for", write_duration(max(1, length_s)))
        self.fill("at", time_text(self._earliest))
        self.action_submit()


class ExtendForm(LeaseForm):
    VERB = "Extend"

    def __init__(self, lease: Lease) -> None:
        end = f"ends {cells.clock(lease.end)}" if lease.end else "has no start yet"
        super().__init__({}, f"Extend lease {lease.id} {lease.name}, which {end}")
        self._lease = lease

    def groups(self) -> Iterator[Widget]:
        by = FormField("by", "", "How much longer, such as 30m.", "duration")
        force = FormField("force", False, "Requeue jobs without a time limit that are in the way. Space switches it.")
        yield Vertical(*self.row([by, force]), classes="group")

    def command_line(self, form: Form) -> str:
        words = [str(self._lease.id), str(form["by"]).strip() or "DURATION", *["--force"] * bool(form["force"])]
        return shlex.join(["workbench", "lease", "extend", *words])

    def check(self, form: Form) -> Problems:
        problem = _problem(parse_duration, str(form["by"]))
        return {"by": problem} if problem else {}

    def send(self, client: Client, form: Form) -> Lease:
        return client.lease_extend(self._lease.id, str(form["by"]).strip(), force=bool(form["force"]))

    def succeeded(self, lease: Lease) -> None:
        outcome = f"now ends {cells.clock(lease.end)}" if lease.end else "is extended"
        context_of(self).toast("\n".join([f"Lease {lease.id} {outcome}.", *lease.notes]))
        self.dismiss(lease)
