"""Jobs, one row each, and the tasks of the one that is opened."""

import getpass
from collections.abc import Sequence
from typing import Any

from textual.binding import Binding

from workbench.client.client import Client
from workbench.protocol.views import ENDED_STATES, Activity, Changes, Host, Job, Result, Task
from workbench.tui.context import context_of
from workbench.tui.details.curves import MOST_CURVES, CurvesTab, Runs, UseTab
from workbench.tui.details.job import describe_spec, fetch_history, fetch_why, logged_task
from workbench.tui.details.log import LogTab
from workbench.tui.details.pane import Details, Facts, FactsTab, FetchedTab
from workbench.tui.dialogs.collect import CollectForm
from workbench.tui.dialogs.forward import ForwardForm, Forwards
from workbench.tui.dialogs.job_form import form_of
from workbench.tui.dialogs.modify import ModifyForm
from workbench.tui.dialogs.rerun import RerunForm
from workbench.tui.dialogs.submit import SubmitForm
from workbench.tui.feed import Subscription
from workbench.tui.hosts.names import drops_domains
from workbench.tui.polling import Poll
from workbench.tui.view import TableView
from workbench.tui.views.job_actions import JOB_ACTIONS, RETRYABLE
from workbench.tui.views.job_entrances import ENTRANCES, is_running, one_task
from workbench.tui.views.job_rows import Work, WorkRows, tasks_in
from workbench.tui.views.result_columns import Results
from workbench.tui.widgets.pane import Pane

ACTIVITY_S, RESULTS_S = 5, 2
NARROW = 150
"""Below this width, hosts and notes share a column."""
LARGEST_PLAIN_ARRAY = 10_000
"""A larger one is searched for metrics only if it is a sweep."""


def _is_sweep(job: Job) -> bool:
    return bool(job.options.keys() & {"grid", "params"})


class JobsView(TableView):
    TITLE = "Jobs"
    KEY = "4"
    ACTIONS = (*JOB_ACTIONS, *ENTRANCES)
    KEYS_OF_PARTS = LogTab.BINDINGS
    BINDINGS = [
        Binding("enter", "open", "open", tooltip="list the job's tasks", id="jobs.open"),
        Binding("l", "details('Logs')", "logs", tooltip="the log; again to zoom", id="jobs.logs"),
        Binding("e", "switch_stream", "stdout/err", tooltip="switch stdout and stderr", id="jobs.stream"),
        Binding("v", "curves", "curves", tooltip="plot the marked runs; again: next metric", id="jobs.curves"),
        Binding("p", "details('Use')", "use", show=False, tooltip="plot its CPU, memory and GPU use", id="jobs.use"),
        Binding("w", "details('Why')", "why", tooltip="why it waits", id="jobs.why"),
        Binding("y", "details('History')", "history", show=False, tooltip="its history", id="jobs.history"),
        Binding("i", "details('Spec')", "spec", show=False, tooltip="what it asked for", id="jobs.spec"),
        *(action.binding for action in ACTIONS),
        Binding("f", "forward", "forward", tooltip="forward one of its ports to here", id="jobs.forward"),
        Binding("F", "stop_forwarding", "unforward", tooltip="stop forwarding its ports", id="jobs.unforward"),
        Binding("R", "rerun", "rerun", tooltip="run it again, as a new job", id="jobs.rerun"),
        Binding("m", "modify", "modify", tooltip="change its time limit, size or place", id="jobs.modify"),
        Binding("c", "clone", "clone", tooltip="submit a job like it", id="jobs.clone"),
        Binding("C", "collect", "collect", tooltip="copy its results here", id="jobs.collect"),
        Binding("M", "mine", "mine", tooltip="show only your jobs, or all again", id="jobs.mine"),
    ]

    def __init__(self) -> None:
        self._rows = WorkRows()
        self._jobs, self._tasks = Pane(self._rows.jobs()), Pane(self._rows.tasks())
        self._curves_tab = CurvesTab("Curves", self._runs)
        self._log_tab = LogTab("Logs", logged_task, lambda work: (work.ended_at, tasks_in(work, *RETRYABLE)))
        details = Details(
            self._log_tab,
            self._curves_tab,
            UseTab("Use", lambda work: self._opened or work),
            FetchedTab("Why", fetch_why, lambda work: work.id),
            FetchedTab("History", fetch_history, lambda work: work.id),
            FactsTab("Spec", self._describe),
        )
        super().__init__([self._jobs, self._tasks], details)
        self._opened: Job | None = None
        self._users: set[str] = set()
        self._partitions: set[str] = set()
        self._hosts: list[str] = []
        self._forwards = Forwards(self, self._show_forwards)
        self._results = Results(lambda: self._tasks.table.rows.descending)
        self._headings: tuple[str, ...] = ()
        self._results_due = False
        self._watched: list[str] = []
        self._activity_poll = Poll(
            self, ACTIVITY_S, lambda client: client.activity(*self._watched), self._hear_activity
        )
        self._results_poll = Poll(self, RESULTS_S, self._fetch_results, self._hear_results)

    def subscription(self) -> Subscription:
        return Subscription(("jobs",), tasks_of=self._opened.id if self._opened else None)

    def receive(self, changes: Changes) -> None:
        self._jobs.table.update(changes.jobs, complete=changes.complete)
        self._users.update(job.user for job in changes.jobs)
        self._choose_columns()
        if self._opened:
            self._opened = self._jobs.table.rows.by_id.get(self._opened.id, self._opened)
            if changes.tasks:
                self._results.name_parameters(list(changes.tasks[0].params))
                self._relist()
                self._results_due = True
            self._tasks.table.update(changes.tasks, complete=changes.complete)
        elif changes.complete:  # Subscribing to the hosts would wake this view at every change of their load.
            context_of(self).background.call(self, lambda client: client.hosts(), self._note_hosts, lambda _: None)
        self._poll()

    def _note_hosts(self, hosts: list[Host]) -> None:
        self._partitions = {name for host in hosts for name in host.partitions}
        self._hosts = [host.name for host in hosts]
        self.on_resize()

    def on_resize(self) -> None:
        # A row may list several hosts, and has much else to show, so they get less room here than in Hosts.
        if (is_short := drops_domains(self._hosts, self.app.size.width // 2)) != self._rows.drops_domains:
            self._rows.drops_domains = is_short
            for pane in self.panes:
                pane.table.relist(pane.table.listing)
        self._choose_columns()

    def _choose_columns(self) -> None:
        rows = self._rows
        unwanted = [rows.host, rows.note] if self.app.size.width < NARROW else [rows.host_or_note]
        values = ((rows.user, self._users), (rows.partition, self._partitions))
        self._jobs.table.hide_columns(*unwanted, *(column for column, seen in values if len(seen) < 2))
        self._tasks.table.hide_columns(*unwanted)

    # What the change feed does not carry

    def tick(self) -> None:
        super().tick()
        self._poll()

    def _poll(self) -> None:
        """Only while something runs or waits, so that an idle lab costs nothing."""
        rows = self.pane.table.rows_in_sight if self.pane.display else []
        watched = [
            str(row.id) for row in rows if row.state == "running" or (row.state == "waiting" and not self._opened)
        ]
        new, self._watched = len(set(watched[:200]).difference(self._watched)), watched[:200]
        if 2 * new > len(watched):
            self._activity_poll.now()
        elif watched:
            self._activity_poll.tick()
        job = self._opened
        if job and job.started_at and (self._results_due or tasks_in(job, "running")) and self._may_have_results(job):
            self._results_poll.tick()

    def _may_have_results(self, job: Job) -> bool:
        status = context_of(self).status
        may_read = status is None or status.is_admin or status.user == job.user
        return may_read and (_is_sweep(job) or sum(job.counts.values()) <= LARGEST_PLAIN_ARRAY)

    def _hear_activity(self, rows: list[Activity]) -> None:
        if (activity := {row.id: row for row in rows}) != self._rows.activity:
            self._rows.activity = activity
            self.pane.table.reread()

    def _fetch_results(self, client: Client) -> tuple[int | None, list[Result]]:
        job, self._results_due = self._opened, False
        return (job.id, client.results(job.id)) if job and job.id else (None, [])

    def _hear_results(self, answer: tuple[int | None, list[Result]]) -> None:
        if self._opened and self._opened.id == answer[0]:
            self._results.hear(answer[1])
            self._relist()
            self._tasks.table.reread()

    def _relist(self) -> None:
        if self._results.headings != self._headings:
            self._headings = self._results.headings
            self._tasks.table.relist(self._rows.tasks(self._results.columns()))

    def _runs(self, work: Work) -> Runs:
        """The marked rows. With none, a job's own curves, or those of the first tasks and the selected one."""
        table = self.pane.table
        if table.mark_count:
            rows, count = table.targets[:MOST_CURVES], len(table.targets)
        elif isinstance(work, Job):
            rows, count = [work], sum(work.counts.values())
        else:
            rows, count = [table.rows.by_id[each] for each in table.rows.shown[:MOST_CURVES]], len(table.rows.shown)
            rows = sorted(rows if work in rows else [*rows[:-1], work], key=lambda task: task.index)
        tasks = tuple(map(logged_task, rows))
        if rows == [work] and isinstance(work, Job) and _is_sweep(work) and not work.rerun_of:
            tasks = tuple(f"{work.id}.{index}" for index in range(min(count, MOST_CURVES)))
        is_live = any(row.started_at and row.state not in ENDED_STATES for row in rows)
        title = self._tasks.table.rows.sorted_by and self._tasks.table.rows.sorted_by.title
        first = next((key for key in self._results.metrics if self._results.heading_of(key) == title), None)
        return Runs(tasks, count, is_live, first)

    # Going in and out

    def point_at(self, job: Job) -> None:
        self.go_up()
        self._jobs.clear_filter()
        if job.id not in self._jobs.table.rows.by_id:
            self._jobs.table.update([job], complete=False)
        self._jobs.table.select(job.id)

    def visible_panes(self) -> Sequence[Pane[Any]]:
        return [self._tasks if self._opened else self._jobs]

    def _lay_out(self) -> None:
        """The curves get the lines that a sweep's table has no rows for, and at least half of all."""
        job, tasks = self._opened, self._tasks.styles
        super()._lay_out()
        if job and _is_sweep(job) and self.details.display:
            tasks.max_height = min(sum(job.counts.values()) + 4, self.app.size.height // 2 - 2)
        else:
            tasks.max_height = None

    def can_go_up(self) -> bool:
        return self._opened is not None

    def go_up(self) -> None:
        if self._opened:
            self._open(None)

    def _open(self, job: Job | None) -> None:
        was_sweep, self._opened = self._opened and _is_sweep(self._opened), job
        self._results.hear([])
        self._results.name_parameters([])
        self._results_poll.soon()
        self._relist()
        self._tasks.clear_filter()
        self._tasks.table.reset()
        if job:
            self._tasks.set_breadcrumb("Jobs", f"{job.id} {job.name}", "tasks")
        self.pane = self.visible_panes()[0]
        self.details.show(None)
        if job and _is_sweep(job):
            self.details.action_choose("Curves")
        elif was_sweep and self.details.tab is self._curves_tab:
            self.details.action_choose("Logs")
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
        if action == "forward":
            return any(map(is_running, self.targets))
        if action == "stop_forwarding":
            return bool(self._forwards.open and (row := self.subject) and self._forwards.of(str(row.id)))
        if action == "rerun":
            return (job := self._opened or self._jobs.table.selected) is not None and not job.shell
        if action == "mine":
            return not self._opened
        if action in ("clone", "curves"):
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

    def action_curves(self) -> None:
        if self.details.display and self.details.tab is self._curves_tab:
            self._curves_tab.next_metric()
        else:
            self.action_details("Curves")

    def action_forward(self) -> None:
        context, rows = context_of(self), list(filter(is_running, self.targets))
        if self.check_owns(rows) and (row := one_task(context, rows)):
            job = self._opened or row
            assert isinstance(job, Job)
            form = ForwardForm(str(row.id), next(iter(job.options.get("port", ())), ""))
            context.push_screen(form, lambda forward: self._forwards.add(context, forward) if forward else None)

    def action_stop_forwarding(self) -> None:
        for forward in self._forwards.of(str(self.subject.id)):
            forward.close()

    def _show_forwards(self) -> None:
        for pane in self.panes:
            pane.set_remark(str(self._forwards))
        self.refresh_bindings()

    def on_unmount(self) -> None:
        for forward in self._forwards.open:
            forward.close()

    def action_rerun(self) -> None:
        if (job := self._opened or self._jobs.table.selected) and self.check_owns([job]):
            only_failed = 0 < tasks_in(job, *RETRYABLE) < sum(job.counts.values()) and job.nodes == 1
            self.app.push_screen(RerunForm(job, only_failed=only_failed))

    def action_mine(self) -> None:
        status, words = context_of(self).status, self._jobs.table.rows.query.split()
        mine = f"user:{(status and status.user) or getpass.getuser()}"
        others = [word for word in words if not word.casefold().startswith("user:")]
        self._jobs.set_filter(" ".join(others if mine in words else [mine, *others]))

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
