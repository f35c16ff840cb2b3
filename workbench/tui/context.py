"""What the app offers to the views, details and dialogs inside it."""

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager

from textual import events
from textual.app import App, SuspendNotSupported
from textual.binding import Binding
from textual.dom import DOMNode
from textual.notifications import SeverityLevel
from textual.widgets import Input

from workbench.formats.text.sanitize import plain
from workbench.protocol.views import Concern, Job, Status
from workbench.tui.background import Background
from workbench.tui.cells import short_times
from workbench.tui.readonly import REFUSAL, makes_changes
from workbench.tui.rights import needs_admin, needs_owner


class TakesTyping:
    """A widget that is handed its text at once, so that it stays in order with the keys that have bindings."""

    def take_typing(self, event: events.Key | events.Paste) -> bool:
        """Return whether the event was text, and so is dealt with."""
        raise NotImplementedError


class AppContext(App[None], inherit_bindings=False):
    background: Background
    read_only = False
    remapped_keys: Mapping[str, str] = {}
    """By the id of their binding."""
    status: Status | None = None
    """The latest, which also says who the user is."""

    def refusal_of(self, binding: Binding) -> str | None:
        """Why this user may not use the key on any row."""
        if self.read_only and makes_changes(binding):
            return REFUSAL
        return needs_admin(self.status, binding.id) if self.status else None

    def permits(self, binding: Binding) -> bool:
        return self.refusal_of(binding) is None

    def check_owns(self, rows: Iterable[object]) -> bool:
        """Return whether the user may act on these rows, and if not, tell them why."""
        if refusal := self.status and needs_owner(self.status, rows):
            self.toast(refusal, "warning")
        return not refusal

    @contextmanager
    def suspend(self) -> Iterator[None]:
        """A program that is handed the terminal would get round the read-only connection."""
        if self.read_only:
            raise SuspendNotSupported(REFUSAL)
        with super().suspend():
            yield

    def keys_of(self, binding: Binding) -> list[str]:
        """As shown to the user, after their own remapping."""
        keys = self.remapped_keys.get(binding.id or "", binding.key)
        return [self.get_key_display(binding.with_key(key)) for key in keys.split(",")]

    async def on_event(self, event: events.Event) -> None:
        """Carry out each key of a view before looking at the next.

        Textual would hand a burst of keys to the table at once, so that over a slow link `/hr` held and retried a job.
        """
        focused = self.focused if self.screen_stack else None
        if self.screen_stack and isinstance(self.screen, TakesTyping):
            focused = self.screen
        if (
            isinstance(focused, TakesTyping)
            and isinstance(event, events.Key | events.Paste)
            and focused.take_typing(event)
        ):
            return
        if isinstance(event, events.Key) and not event.is_forwarded and len(self.screen_stack) == 1:
            own_route = isinstance(focused, Input) and not isinstance(focused, TakesTyping)
            active = None if own_route else self.screen.active_bindings.get(event.key)
            if active and (refusal := self.refusal_of(active.binding)):
                self.toast(refusal, "warning")
                return
            if active and await self.run_action(active.binding.action, active.node):
                return
        await super().on_event(event)

    def get_key_display(self, binding: Binding) -> str:
        # Many fonts draw the glyph for Enter too small to read.
        return super().get_key_display(binding).replace("⏎", "enter").replace("shift+", "⇧")

    def toast(self, message: str, severity: SeverityLevel = "information") -> None:
        text = "\n".join(map(plain, short_times(message).split("\n")))
        self.notify(text, severity=severity, timeout=4 if severity == "information" else 15, markup=False)

    def report(self, outcome: str, notes: Sequence[str]) -> None:
        """Notes, such as the policy's messages, stay long enough to be read."""
        self.toast("\n".join([outcome, *notes]), "warning" if notes else "information")

    def complain(self, message: str) -> None:
        self.toast(message, "error")

    def resubscribe(self) -> None:
        """Ask the visible view again what it needs, and send it all of that."""
        raise NotImplementedError

    def show_tabs(self) -> None:
        """Draw the views' tabs again, since one may have gained or lost unsaved edits."""
        raise NotImplementedError

    def show_concerns(self, concerns: Sequence[Concern]) -> None:
        """Count them on the tab of Attention."""
        raise NotImplementedError

    def show_row(self, title: str, row_id: Hashable) -> None:
        """Go to a row of the view with that title."""
        raise NotImplementedError

    def show_job(self, job: Job) -> None:
        """Go to the job's row."""
        raise NotImplementedError


def context_of(node: DOMNode) -> AppContext:
    assert isinstance(node.app, AppContext)
    return node.app
