"""Which events can be sent as notices, and which addresses are open to members."""

import re
from collections.abc import Iterable
from fnmatch import fnmatchcase
from functools import lru_cache

from msgspec import Struct

from workbench.model.errors import InputError, Refused
from workbench.model.wording import listed

ADMIN_ACTION = "admin.action"
"""Stands for any event in which an admin acts on another user's work."""
ENDS = ("job.succeeded", "job.failed", "job.timed_out", "job.cancelled")
WARNINGS = (
    *("job.warned", "job.restarting", "gpu.idle", "gpu.reclaimed", "lease.soon", "lease.at_risk", "lease.moved"),
    *("lease.missed", "lease.warned", "lease.idle", "lease.reclaimed", "service.halted", ADMIN_ACTION),
)
OF_WORK = (*ENDS, *WARNINGS, "job.started", "lease.started")
"""A member hears of these only for their own work."""
OF_THE_LAB = (
    *("host.unreachable", "host.reachable", "host.draining", "host.undrained", "host.dead", "host.returned"),
    *("maintenance.booked", "maintenance.extended", "maintenance.cancelled", "maintenance.soon"),
    *("maintenance.started", "maintenance.ended", "policy.broken", "policy.mended"),
)
FOR_OPERATORS = ("host.*", "maintenance.*", "policy.*", "lease.at_risk")
FIXED_SERVICES = ("discord", "gchat", "pbul", "pover", "slack", "tgram", "wxteams")
"""Apprise's schemes whose URL cannot name a server."""

_MAILBOX = r"[A-Za-z0-9_][A-Za-z0-9_.+'-]{0,63}(@[A-Za-z0-9.-]{1,253})?"
_PLAIN_PATH = r"[A-Za-z0-9_@#:+=./-]+"


class Route(Struct, frozen=True, kw_only=True):
    """An address, and the events that go to it."""

    to: str | None
    """An Apprise URL, the path of a file that holds one, or a mailbox. None if its member wants no notices."""
    events: tuple[str, ...]


class MemberNotices(Struct, frozen=True, kw_only=True):
    mail: str | None = None
    """The Apprise URL of the lab's mail server, or the path of a file that holds it."""
    domains: tuple[str, ...] = ()
    """Where mail may go. The first is that of a bare name."""
    schemes: tuple[str, ...] = ()
    """The beginnings of the URLs that members may use. Each ends in a slash."""
    remind_before_s: int = 3600

    def mailbox(self, text: str) -> str:
        if not re.fullmatch(_MAILBOX, text):
            raise InputError(f"{text[:80]!r} is neither a mail address nor a URL such as slack://TOKEN.")
        if self.mail is None:
            raise Refused("This lab sends no mail: its cluster file has no `member_notices.mail`.")
        name, _, domain = text.partition("@")
        if domain and domain.lower() not in self.domains:
            raise Refused(f"This lab sends mail only to addresses at {listed(self.domains)}.")
        return f"{name}@{domain.lower() or self.domains[0]}"

    def address(self, text: str, *, is_owner: bool) -> str:
        """Options are refused, since some name another server, or a file for the controller to read."""
        if "://" not in text:
            return self.mailbox(text)
        if is_owner:
            return text
        start = next((each for each in self.schemes if text.startswith(each)), None)
        if start is None:
            if not self.schemes:
                raise Refused("This lab opens no URL to members: its cluster file has no `member_notices.schemes`.")
            raise Refused(f"This lab opens to members only the URLs that begin with {listed(self.schemes, 20)}.")
        if not re.fullmatch(_PLAIN_PATH, rest := text.removeprefix(start)) or ".." in rest or "://" in rest:
            raise Refused(f"After {start} a member's URL has only letters, digits and _@#:+=./-, and no ?options.")
        return text


def check_events(pattern: str) -> str:
    pattern = pattern.strip().lower()
    if not kinds_of((pattern,)):
        known = ", ".join(("job.ended", *OF_WORK, *OF_THE_LAB))
        raise InputError(f"{pattern[:80]!r} matches no event. Use patterns such as host.*, or some of {known}.")
    return pattern


@lru_cache(maxsize=4096)
def kinds_of(patterns: tuple[str, ...]) -> frozenset[str]:
    kinds = {kind for kind in (*OF_WORK, *OF_THE_LAB) if any(fnmatchcase(kind, each) for each in patterns)}
    return frozenset(kinds.union(ENDS if "job.ended" in patterns else ()))


def is_mailbox(address: str) -> bool:
    return "://" not in address and not address.startswith("/")


def without_secrets(address: str) -> str:
    """Most services have their token in the URL."""
    return f"{address.partition('://')[0]}://..." if "://" in address else address


def events_in(words: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(check_events(each) for word in words for each in word.split(",")))
