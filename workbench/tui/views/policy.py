"""The policy: a Lua editor above a replay of recent submissions through the script in it."""

import time
from collections.abc import Sequence
from typing import Any

from textual.app import ComposeResult, SuspendNotSupported
from textual.binding import Binding

from workbench.client.client import Client
from workbench.protocol.views import Changes, Policy, PolicyResult, PolicyTrial, PolicyVersion
from workbench.tui import cells
from workbench.tui.background import FAILURES
from workbench.tui.context import context_of
from workbench.tui.details.pane import REFETCH_S, Details, FactsTab
from workbench.tui.dialogs.confirm import Confirm, Question
from workbench.tui.feed import Subscription
from workbench.tui.policy.draft import Draft
from workbench.tui.policy.lua import Fault
from workbench.tui.policy.outside import edit_outside
from workbench.tui.policy.rows import (
    REPLAY,
    VERSIONS,
    Replayed,
    Version,
    describe,
    describe_log,
    describe_refusal,
    summarise,
)
from workbench.tui.settings.hints import with_keys
from workbench.tui.view import TableView
from workbench.tui.widgets.pane import Pane

REPLAYED = 100
_CANNOT_TRY = "No replay here: it runs the script, which takes the right to change it."
_TRY = Binding("ctrl+r", "try", "try", tooltip="replay recent submissions", id="policy.try")


def newly_refused(client: Client, text: str, in_force: str | None) -> list[PolicyResult]:
    """Recent requests that were accepted, and that `text` refuses where the policy in force would not."""

    def refused(script: str) -> list[PolicyResult]:
        results = client.policy_test(text=script, limit=REPLAYED).results
        return [each for each in results if each.was_accepted and not each.accepted]

    found = refused(text) if text != in_force else []
    known = {(each.job, each.submitted_at) for each in refused(in_force)} if found and in_force else set()
    return [each for each in found if (each.job, each.submitted_at) not in known]


class LogTab(FactsTab):
    def show(self, row: Any) -> None:
        """The log is the policy's, whichever row is selected."""


class PolicyView(TableView):
    TITLE = "Policy"
    KEY = "6"
    BINDINGS = [
        Binding("e", "edit", "edit", tooltip="type in the editor; Esc leaves it", id="policy.edit"),
        _TRY,
        Binding("ctrl+s", "apply", "apply", tooltip="put the script in force", id="policy.apply"),
        Binding("ctrl+o", "edit_outside", "$EDITOR", tooltip="edit it in your own editor", id="policy.outside"),
        Binding("ctrl+f", "fill", "full screen", tooltip="fill the screen with the editor", id="policy.fill"),
        Binding("b", "go_back", "go back to it", tooltip="put the selected version in force", id="policy.go_back"),
        Binding("o", "load_version", "open it", tooltip="copy that version to the editor", id="policy.load"),
        Binding("v", "versions", "versions", tooltip="list the earlier versions", id="policy.versions"),
        Binding("l", "details('Log')", "log", tooltip="the policy's log; again to zoom", id="policy.log"),
        Binding("x", "discard", "discard", tooltip="discard the edits, after asking", id="policy.discard"),
    ]

    def __init__(self) -> None:
        self._draft = Draft()
        self._replay, self._versions = Pane(REPLAY), Pane(VERSIONS)
        self._log_tab = LogTab("Log", lambda row: [])
        super().__init__([self._replay, self._versions], Details(self._log_tab, FactsTab("Selected", describe)))
        self._listing_versions = False
        self._tried: str | None = None
        self._summary = ""
        self._trying = self._applying = self._fetching = False
        self._fetched_at = 0.0
        self._applications = 0

    def compose(self) -> ComposeResult:
        yield self._draft
        yield from super().compose()

    def on_mount(self) -> None:
        self._replay.table.update([], complete=True)

    @property
    def unsaved(self) -> str | None:
        return self._draft.text if self._draft.edited else None

    # Following the policy in force

    def subscription(self) -> Subscription:
        return Subscription(())

    def receive(self, changes: Changes) -> None:
        if changes.complete:
            self._fetch()

    def tick(self) -> None:
        super().tick()
        if time.monotonic() - self._fetched_at > REFETCH_S:
            self._fetch()

    def _fetch(self) -> None:
        applications = self._applications

        def answered(policy: Policy | None) -> None:
            self._fetching, self._fetched_at = False, time.monotonic()
            # An answer that crossed with our own change would look like someone else's.
            if policy and not self._applying and applications == self._applications:
                self._hear(policy)

        if not self._fetching:
            self._fetching = True
            context_of(self).background.call(self, Client.policy_show, answered, lambda _: answered(None))

    def _hear(self, policy: Policy) -> None:
        self._draft.hear(policy)
        self._replay.table.say_when_empty(None if context_of(self).permits(_TRY) else _CANNOT_TRY)
        self._log_tab.set_facts(describe_log(policy))
        versions = (Version(kept, kept.version == policy.version) for kept in policy.versions)
        self._versions.table.update(versions, complete=True)

    def on_draft_changed(self) -> None:
        stale = self._tried is not None and self._tried != self._draft.text
        self._replay.set_class(stale, "outdated")
        outdated = with_keys(self.app, "edited since; {policy.try} tries again")
        self._replay.set_remark("trying…" if self._trying else outdated if stale else self._summary)
        context_of(self).show_tabs()
        self.refresh_bindings()

    # Layout

    def visible_panes(self) -> Sequence[Pane[Any]]:
        return [self._versions if self._listing_versions else self._replay]

    def can_go_up(self) -> bool:
        return self._listing_versions

    def go_up(self) -> None:
        self._list_versions(False)

    def _list_versions(self, listing: bool) -> None:
        self._listing_versions = listing
        self.pane = self.visible_panes()[0]
        self.zoom_to(None)

    def _lay_out(self) -> None:
        super()._lay_out()
        self._draft.display = self._zoomed in (None, self._draft)

    @property
    def _typing(self) -> bool:
        return self.screen.focused is self._draft.editor

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool | None:
        if action in ("edit", "try", "apply", "edit_outside", "fill"):
            return self._draft.policy is not None and not (action == "edit" and self._typing)
        if action == "discard":
            return self._draft.edited
        if action in ("go_back", "load_version"):
            version = self._versions.table.selected
            return self._listing_versions and version is not None and not version.in_force
        if action in ("open", "back") and self._typing:
            return action == "back"
        return action == "details" or super().check_action(action, parameters)

    def action_edit(self) -> None:
        if not self._draft.display:
            self.zoom_to(None)
        self.screen.set_focus(self._draft.editor)

    def action_fill(self) -> None:
        self.zoom_to(None if self._zoomed is self._draft else self._draft)
        self.action_edit()

    def action_back(self) -> None:
        if self._typing:
            self.zoom_to(None)
        else:
            super().action_back()

    def action_open(self) -> None:
        self.details.action_choose("Selected")
        super().action_open()

    def action_versions(self) -> None:
        self._list_versions(not self._listing_versions)

    # Trying and applying

    def action_try(self) -> None:
        text = self._draft.text

        def answered(trial: PolicyTrial) -> None:
            self._trying = False
            self._show_trial(trial, text)

        def failed(message: str) -> None:
            self._trying = False
            self.on_draft_changed()
            context_of(self).complain(message)

        if not self._trying:
            self._trying = True
            typing = self._typing
            self._list_versions(False)
            if typing:
                self.action_edit()
            self.on_draft_changed()
            context_of(self).background.call(
                self, lambda client: client.policy_test(text=text, limit=REPLAYED), answered, failed
            )

    def _show_trial(self, trial: PolicyTrial, text: str) -> None:
        check, results = trial.check, trial.results
        faults = [Fault(result.error, result.line) for result in results if result.error and result.line]
        fault = next(iter(faults), None) if check.ok else Fault(check.error or "", check.line)
        self._draft.show_fault(fault, text, jump=True)
        self._tried, self._summary = text, summarise(results) if check.ok else "the script does not load"
        self._replay.table.update((Replayed(*row) for row in enumerate(results)), complete=True)
        self.on_draft_changed()

    def action_apply(self) -> None:
        self._apply(self._draft.text, self._draft.base)

    def _apply(self, text: str, replacing: str | None, *, may_refuse: bool = False) -> None:
        """Put `text` in force. Ask first if the policy is no longer `replacing`, or would newly refuse recent jobs."""
        background = context_of(self).background

        def attempt(client: Client) -> None:
            try:
                current = client.policy_show()
                if current.text not in (replacing, text):
                    background.deliver(self, lambda policy: self._ask_to_replace(policy, text), current)
                elif not (check := client.policy_check(text=text)).ok:
                    background.deliver(
                        self, lambda fault: self._broken(fault, text), Fault(check.error or "", check.line)
                    )
                elif not may_refuse and (refused := newly_refused(client, text, current.text)):
                    background.deliver(self, lambda found: self._ask_to_refuse(found, text, current.text), refused)
                else:
                    background.deliver(self, lambda policy: self._applied(policy, text), client.policy_apply(text=text))
            except FAILURES as error:
                background.deliver(self, self._not_applied, str(error))

        if not self._applying:
            self._applying = True
            background.start(self, attempt)

    def _ask_to_replace(self, policy: Policy, text: str) -> None:
        self._applying = False
        self._hear(policy)
        question = Question(
            "Replace a policy that changed meanwhile?",
            [f"Version {policy.version} came into force at {cells.clock(policy.applied_at)}."],
            "Your script lacks its changes. You can go back to it later.",
            "Replace it",
        )
        self.app.push_screen(Confirm(question), lambda yes: self._apply(text, policy.text) if yes else None)

    def _ask_to_refuse(self, refused: Sequence[PolicyResult], text: str, replacing: str | None) -> None:
        self._applying = False
        question = Question(
            f"Apply a policy that would refuse {cells.count(len(refused), 'recent request')}?",
            list(map(describe_refusal, refused)),
            "They go on, but new ones like them will be refused.",
            "Apply it",
        )
        self.app.push_screen(
            Confirm(question), lambda yes: self._apply(text, replacing, may_refuse=True) if yes else None
        )

    def _broken(self, fault: Fault, text: str) -> None:
        self._draft.show_fault(fault, text, jump=True)
        self._not_applied("Not applied. The policy in force is unchanged.")

    def _not_applied(self, message: str) -> None:
        self._applying = False
        context_of(self).complain(message)

    def _applied(self, policy: Policy, text: str) -> None:
        self._applying = False
        self._applications += 1
        self._draft.applied(policy, text)
        self._hear(policy)
        context_of(self).toast(f"Version {policy.version} is in force.")

    @property
    def _chosen_version(self) -> PolicyVersion:
        row = self._versions.table.selected
        assert row is not None
        return row.kept

    def action_go_back(self) -> None:
        context, kept = context_of(self), self._chosen_version
        version = kept.version

        def done(policy: Policy) -> None:
            self._applications += 1
            self._hear(policy)
            context.toast(f"The script of version {version} is in force again.")

        def answered(yes: bool | None) -> None:
            if yes:
                context.background.call(
                    self, lambda client: client.policy_apply(version=version), done, context.complain
                )

        applied = f"Applied at {cells.clock(kept.applied_at)}" + (f" by {kept.user}" if kept.user else "")
        effect = "It judges every request from now on." + " Your edits stay in the editor." * self._draft.edited
        context.push_screen(Confirm(Question(f"Go back to version {version}?", [applied], effect, "Go back")), answered)

    # The draft

    def action_load_version(self) -> None:
        context, version = context_of(self), self._chosen_version.version

        def fetched(policy: Policy) -> None:
            self._draft.editor.swap_text(policy.text or "")
            context.toast(f"Version {version} is in the editor. Ctrl+Z there brings back what it replaced.")

        context.background.call(self, lambda client: client.policy_show(version=version), fetched, context.complain)

    def action_discard(self) -> None:
        question = Question(
            "Discard the edits?",
            ["Your edits to the policy are not applied."],
            "Ctrl+Z in the editor brings them back.",
            "Discard",
        )
        self.app.push_screen(Confirm(question), lambda yes: self._draft.discard() if yes else None)

    def action_edit_outside(self) -> None:
        text, trouble = self._draft.text, ""
        try:
            with self.app.suspend():
                try:  # Textual does not take the terminal back after an exception.
                    text = edit_outside(text)
                except FAILURES as error:
                    trouble = str(error)
        except SuspendNotSupported:
            trouble = "This terminal cannot be handed to an editor. Use `workbench policy edit`."
        if trouble:
            context_of(self).complain(trouble)
        elif text != self._draft.text:
            self._draft.editor.swap_text(text)
