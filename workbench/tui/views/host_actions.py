"""What can be done to hosts: drain, undrain, declare dead, book, and open a shell."""

from collections.abc import Callable, Sequence

from workbench.client.client import Client
from workbench.formats.text.hostnames import compress
from workbench.tui import cells
from workbench.tui.actions import Action, DialogAction, RowAction
from workbench.tui.context import AppContext
from workbench.tui.dialogs.booking import BookingForm, whole_hosts
from workbench.tui.dialogs.confirm import Question
from workbench.tui.dialogs.drain import DrainDialog
from workbench.tui.hosts.census import HostRow
from workbench.tui.settings.hints import key_of
from workbench.tui.terminal import open_shell


def _subject(row: HostRow) -> cells.Line:
    bookings = sum(lease.kind != "best-effort" for lease in row.booked)
    booked = f", {cells.count(bookings, 'booking')} ahead" if bookings else ""
    return [(f"{row.name}  ", "text"), (cells.count(row.host.tasks, "task"), "muted"), (booked, "warning")]


def _drain(context: AppContext, rows: Sequence[HostRow], done: Callable[[], None]) -> None:
    names = [row.name for row in rows]
    consequence = "Nothing new starts on a drained host. What runs there goes on."
    question = Question(f"Drain {cells.count(len(rows), 'host')}?", list(map(_subject, rows)), consequence, "Drain")
    dialog = DrainDialog(question)

    def drained(_: object) -> None:
        context.toast(f"Draining {compress(names)}.")
        done()

    def answered(yes: bool | None) -> None:
        reason = dialog.reason
        if yes:
            context.background.call(
                context, lambda client: client.drain(*names, reason=reason), drained, context.complain
            )

    context.push_screen(dialog, answered)


def _undrain(client: Client, rows: Sequence[HostRow]) -> str:
    return f"Undrained {compress(host.name for host in client.undrain(*(row.name for row in rows)))}."


def _ask_if_dead(rows: Sequence[HostRow]) -> Question:
    tasks = cells.count(sum(row.host.tasks for row in rows), "task")
    consequence = (
        f"This gives up {tasks} as lost. Those with retries left run again elsewhere. "
        "Make sure that the machine is off: one that is only cut off still runs its tasks, so they could run twice."
    )
    return Question(
        f"Declare {cells.count(len(rows), 'host')} dead?", list(map(_subject, rows)), consequence, "Declare dead"
    )


def _declare_dead(client: Client, rows: Sequence[HostRow]) -> str:
    dead = client.declare_dead(*(row.name for row in rows))
    lost = cells.count(sum(len(host.lost) for host in dead), "task")
    return f"Declared {compress(host.name for host in dead)} dead, and gave up {lost}."


def _book(context: AppContext, rows: Sequence[HostRow], done: Callable[[], None]) -> None:
    context.push_screen(BookingForm(whole_hosts([row.name for row in rows])), lambda lease: done() if lease else None)


def _shell(context: AppContext, rows: Sequence[HostRow], done: Callable[[], None]) -> None:
    if len(rows) > 1:
        context.complain(
            f"A shell opens on one host, not {len(rows):,}. Press {key_of(context, 'view.back')} to unmark."
        )
    else:
        open_shell(context, "--host", rows[0].name)


# A host that does not answer may be drained or not, so both of the first two apply to it.
HOST_ACTIONS: Sequence[Action[HostRow]] = (
    DialogAction(
        "hosts.drain",
        "d",
        "drain",
        "drain: start nothing new there",
        lambda row: not row.is_slurms and row.host.state not in ("draining", "drained"),
        opens=_drain,
    ),
    RowAction(
        "hosts.undrain",
        "u",
        "undrain",
        "undrain: take work again",
        lambda row: not row.is_slurms and row.host.state != "up",
        _undrain,
    ),
    RowAction(
        "hosts.declare_dead",
        "D",
        "declare dead",
        "declare it dead, and give up its tasks",
        lambda row: not row.is_slurms and row.host.state == "unreachable",
        _declare_dead,
        _ask_if_dead,
    ),
    DialogAction("hosts.book", "b", "book", "book the hosts", lambda row: not row.is_slurms, opens=_book),
    DialogAction(
        "hosts.shell",
        "c",
        "shell",
        "open a shell on the host, in a new lease",
        lambda row: row.host.state == "up" and row.host.transport not in ("slurm", "simulated"),
        opens=_shell,
    ),
)
