"""The ways into one job: a shell, attaching, its ports and its files."""

from collections.abc import Callable, Sequence

from workbench.protocol.views import ENDED_STATES, Job
from workbench.tui.actions import DialogAction
from workbench.tui.context import AppContext
from workbench.tui.details.job import job_id
from workbench.tui.dialogs.files import FileBrowser
from workbench.tui.settings.hints import with_keys
from workbench.tui.terminal import hand_terminal_to, open_shell
from workbench.tui.views.job_rows import Work, tasks_in


def one_task(context: AppContext, rows: Sequence[Work]) -> Work | None:
    """The row, if it stands for one task, as a gang's does for its first rank. Else say what to do."""
    row = rows[0]
    if len(rows) > 1:
        context.complain(with_keys(context, f"This takes one row, not {len(rows):,}. Press {{view.back}} to unmark."))
    elif isinstance(row, Job) and sum(row.counts.values()) > row.nodes:
        context.complain(with_keys(context, f"Job {row.id} has several tasks. Press {{jobs.open}} to choose one."))
    else:
        return row
    return None


def _shell(context: AppContext, rows: Sequence[Work], done: Callable[[], None]) -> None:
    if row := one_task(context, rows):
        open_shell(context, "--job", str(row.id))


def _attach(context: AppContext, rows: Sequence[Work], done: Callable[[], None]) -> None:
    if len(rows) == 1 or one_task(context, rows):
        hand_terminal_to(context, "attach", str(job_id(rows[0])))


def _browse(context: AppContext, rows: Sequence[Work], done: Callable[[], None]) -> None:
    if row := one_task(context, rows):
        context.push_screen(FileBrowser(row))


def is_running(work: Work) -> bool:
    return tasks_in(work, "running") > 0


ENTRANCES = (
    DialogAction[Work]("jobs.shell", "o", "shell", "open a shell inside it", is_running, _shell),
    DialogAction[Work](
        "jobs.attach",
        "a",
        "attach",
        "attach to its shell, or follow its output",
        lambda work: isinstance(work, Job) and work.state not in ENDED_STATES and work.shell != "plain",
        _attach,
    ),
    DialogAction[Work]("jobs.files", "b", "files", "browse its files", lambda work: bool(work.started_at), _browse),
)
