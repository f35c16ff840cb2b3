"""The script being edited, in a frame that says how it stands to the policy in force."""

import re

from textual.app import ComposeResult
from textual.containers import Vertical
from textual.message import Message
from textual.timer import Timer
from textual.widgets import Static

from workbench.protocol.views import Policy
from workbench.tui import cells
from workbench.tui.cells import Line, to_content
from workbench.tui.context import context_of
from workbench.tui.policy.editor import LuaEditor
from workbench.tui.policy.lua import STARTER, Fault, find_syntax_fault

TYPING_PAUSE_S = 0.6


class Draft(Vertical):
    class Changed(Message):
        """The text changed, or the policy that it is compared with."""

    def __init__(self) -> None:
        super().__init__()
        self.editor = LuaEditor()
        self.policy: Policy | None = None
        """The one in force, as last heard."""
        self.base: str | None = None
        """The text of the policy that the edits started from."""
        self._unedited = ""
        self._fault = Static(id="fault", markup=False)
        self._checked = ""
        self._pause: Timer | None = None

    def compose(self) -> ComposeResult:
        yield self.editor
        yield self._fault

    def on_mount(self) -> None:
        self._retitle()

    @property
    def text(self) -> str:
        return self.editor.text

    @property
    def edited(self) -> bool:
        return self.text != self._unedited

    @property
    def overtaken(self) -> bool:
        """Someone changed the policy after these edits began."""
        return self.policy is not None and self.policy.text != self.base

    @property
    def _lock(self) -> str | None:
        """Why this user may only read the script."""
        context = context_of(self)
        if context.read_only:
            return "read-only"
        return "admins only" if context.status and not context.status.is_admin else None

    def hear(self, policy: Policy) -> None:
        """Follow the policy in force, unless that would lose edits."""
        first, self.policy = self.policy is None, policy
        self.editor.read_only = self._lock is not None
        if first or (self.overtaken and (not self.edited or policy.text == self.text)):
            self.editor.load_text((STARTER if policy.text is None else policy.text).removeprefix("\ufeff"))
            self.base, self._unedited = policy.text, self.text
        self._retitle()

    def applied(self, policy: Policy, text: str) -> None:
        """`text` is in force now. The user may have typed on since."""
        self.policy, self.base, self._unedited = policy, policy.text, text
        self._retitle()

    def discard(self) -> None:
        assert self.policy is not None
        self.editor.swap_text(STARTER if self.policy.text is None else self.policy.text)
        self.base, self._unedited = self.policy.text, self.text
        self._retitle()

    def show_fault(self, fault: Fault | None, text: str, *, jump: bool = False) -> None:
        """`text` is what was checked. If the user has typed on since, the line may be another, so none is marked."""
        current = text == self.text
        if current:
            self._checked = text
        self.editor.mark_line(fault.line if fault and current else None)
        self._fault.display = fault is not None
        if fault:
            place = f"Line {fault.line}: " if fault.line else ""
            message = re.sub(rf"^\S+:{fault.line}: ", "", " ".join(fault.message.split()))
            self._fault.update(to_content([(f"✗ {place}{message}", "bad")]))
            if jump:
                self.call_after_refresh(self.editor.go_to_mark)

    def on_text_area_changed(self) -> None:
        if self._pause:
            self._pause.stop()
        self._pause = self.set_timer(TYPING_PAUSE_S, self._check_syntax)
        self._retitle()

    def _check_syntax(self) -> None:
        if self.text != self._checked:
            self.show_fault(find_syntax_fault(self.text), self.text)

    def _retitle(self) -> None:
        title: Line = [("Policy", "accent")]
        for note in self._standing():
            title += [(" ── ", "border"), note]
        if lock := self._lock:
            title += [(" ── ", "border"), (lock, "warning")]
        self.border_title = to_content(title)
        path = self.policy and self.policy.path
        self.border_subtitle = to_content(cells.muted(path if len(path) < 50 else f"…{path[-48:]}")) if path else None
        self.post_message(self.Changed())

    def _standing(self) -> Line:
        policy = self.policy
        if policy is None:
            return cells.muted("waiting for the controller…")
        notes = [("● not applied", "warning")] if self.edited else []
        if self.overtaken:
            return [*notes, (f"changed elsewhere: version {policy.version} is in force", "bad")]
        if policy.text is None:
            return [*notes, ("none in force" if self.edited else "none in force; this is a template", "muted")]
        since = f"version {policy.version} in force since {cells.clock(policy.applied_at)}"
        return [*notes, (since, "muted") if self.edited else (f"✓ {since}", "good")]
