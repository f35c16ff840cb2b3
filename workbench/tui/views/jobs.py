"""Jobs, one row each, and the tasks of the one that is opened."""

from collections.abc import Sequence
from typing import Any

from textual.binding import Binding

from workbench.protocol.views import Changes, Host, Job, Task
from workbench.tui.context import context_of
from workbench.tui.details.job import describe_spec, fetch_history, fetch_why, logged_task
from workbench.tui.details.log import LogTab
from workbench.tui.details.pane import Details, Facts, FactsTab, FetchedTab
from workbench.tui.dialogs.collect import CollectForm
from workbench.tui.dialogs.job_form import form_of
from workbench.tui.dialogs.modify import ModifyForm
from workbench.tui.dialogs.submit import SubmitForm
from workbench.tui.feed import Subscription
from workbench.tui.view import TableView
from workbench.tui.views.job_actions import JOB_ACTIONS, RETRYABLE
from workbench.tui.views.job_rows import JOBS, PARTITION, TASKS, USER, Work, tasks_in
from workbench.tui.widgets.pane import Pane


class JobsView(TableView):
    TITLE = "Jobs"
    KEY = "4"
    ACTIONS = JOB_ACTIONS
    KEYS_OF_PARTS = LogTab.BINDINGS
    BINDINGS = [
        Binding("enter", "open", "open", tooltip="list the job's tasks", id="jobs.open"),
        Binding("l", "details('Logs')", "logs", tooltip="the log; again to zoom", id="jobs.logs"),
        Binding("e", "switch_stream", "stdout/err", tooltip="switch stdout and stderr", id="jobs.stream"),
        Binding("w", "details('Why')", "why", tooltip="why it waits", id="jobs.why"),
        Binding("y", "details('History')", "history", show=False, tooltip="its history", id="jobs.history"),
        Binding("i", "details('Spec')", "spec", show=False, tooltip="what it asked for", id="jobs.spec"),
        *(action.binding for action in ACTIONS),
        Binding("m", "modify", "modify", tooltip="change its time limit, size or place", id="jobs.modify"),
        Binding("c", "clone", "clone", tooltip="submit a job like it", id="jobs.clone"),
        Binding("C", "collect", "collect", tooltip="copy its results here", id="jobs.collect"),
    ]

    def __init__(self) -> None:
        self._jobs, self._tasks = Pane(JOBS), Pane(TASKS)
        self._log_tab = LogTab("Logs", logged_task, lambda work: (work.ended_at, tasks_in(work, *RETRYABLE)))
        details = Details(
            self._log_tab,
            FetchedTab("Why", fetch_why, lambda work: work.id),
            FetchedTab("History", fetch_history, lambda work: work.id),
            FactsTab("Spec", self._describe),
        )
        super().__init__([self._jobs, self._tasks], details)
        self._opened: Job | None = None
        self._users: set[str] = set()
        self._partitions: set[str] = set()
        self._hide_uniform_columns()

    def subscription(self) -> Subscription:
        return Subscription(("jobs",), tasks_of=self._opened.id if self._opened else None)

    def receive(self, changes: Changes) -> None:
        self._jobs.table.update(changes.jobs, complete=changes.complete)
        self._users.update(job.user for job in changes.jobs)
        self._hide_uniform_columns()
        if self._opened:
            self._tasks.table.update(changes.tasks, complete=changes.complete)
        elif changes.complete:  # Subscribing to the hosts would wake this view at every change of their load.
            context_of(self).background.call(self, lambda client: client.hosts(), self._note_partitions, lambda _: None)

    def _note_partitions(self, hosts: list[Host]) -> None:
        self._partitions = {name for host in hosts for name in host.partitions}
        self._hide_uniform_columns()

    def _hide_uniform_columns(self) -> None:
        values = ((USER, self._users), (PARTITION, self._partitions))
        self._jobs.table.hide_columns(*(column for column, seen in values if len(seen) < 2))

    def point_at(self, job: Job) -> None:
        self.go_up()
        self._jobs.clear_filter()
        if job.id not in self._jobs.table.rows.by_id:
            self._jobs.table.update([job], complete=False)
        self._jobs.table.select(job.id)

    def visible_panes(self) -> Sequence[Pane[Any]]:
        return [self._tasks if self._opened else self._jobs]

    def can_go_up(self) -> bool:
        return self._opened is not None

    def go_up(self) -> None:
        if self._opened:
            self._open(None)

    def _open(self, job: Job | None) -> None:
        self._opened = job
        self._tasks.clear_filter()
        self._tasks.table.reset()
        if job:
            self._tasks.set_breadcrumb("Jobs", f"{job.id} {job.name}", "tasks")
        self.pane = self.visible_panes()[0]
        self.zoom_to(None)
        context_of(self).resubscribe()

    def _describe(self, work: Work) -> Facts:
        if isinstance(work, Task):
            return describe_spec(self._opened, work) if self._opened else []
        return describe_spec(work)

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool | None:
        if action == "switch_stream":
            return self.details.display and self.details.tab is self._log_tab and self.pane.table.selected is not None
        if action == "modify":
            return bool(self._modifiable())
        if action == "collect":
            return bool(self._collectable())
        if action == "clone":
            return self.pane.table.selected is not None
        return super().check_action(action, parameters)

    def check_owns(self, rows: Sequence[Work]) -> bool:
        """A task belongs to whoever its job does."""
        return super().check_owns([self._opened] if self._opened else rows)

    def action_open(self) -> None:
        if self._opened:
            super().action_open()
        else:
            self._open(self._jobs.table.selected)

    def action_switch_stream(self) -> None:
        self._log_tab.switch_stream()

    def _modifiable(self) -> list[Job]:
        jobs = [] if self._opened else self._jobs.table.targets
        return [job for job in jobs if job.ended_at is None]

    def action_modify(self) -> None:
        if self.check_owns(jobs := self._modifiable()):
            self.app.push_screen(ModifyForm(jobs), self.unmark_if)

    def _collectable(self) -> list[Work]:
        return [work for work in self.targets if work.started_at]

    def action_collect(self) -> None:
        if self.check_owns(work := self._collectable()):
            self.app.push_screen(CollectForm(work), self.unmark_if)

    def action_clone(self) -> None:
        if job := self._opened or self._jobs.table.selected:
            status = context_of(self).status
            form = form_of(job, is_own=status is None or status.user in (None, job.user))
            self.app.push_screen(SubmitForm(form, f"New job like {job.id}"))
