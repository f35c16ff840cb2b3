"""What the palette offers, apart from themes: the actions that apply now, and places to jump to."""

from collections.abc import Iterator
from functools import partial

from workbench.client.client import Client
from workbench.tui.context import AppContext
from workbench.tui.dialogs.palette import Command

_MOVEMENTS = ("move(", "page", "jump(", "scroll_", "cursor_", "step(", "palette")


def actions(context: AppContext) -> Iterator[Command]:
    """The view's own first, then the views, then the rest."""
    found: dict[str, tuple[int, Command]] = {}
    for node, binding, enabled, _ in context.screen.active_bindings.values():
        name = binding.id
        if not name or not enabled or not context.permits(binding) or binding.action.startswith(_MOVEMENTS):
            continue
        if name != "app.interrupt":
            is_view = binding.action.startswith("show_view")
            rank = 1 if is_view else 2 if name.startswith(("app.", "table.", "view.", "details.")) else 0
            run = partial(context.run_action, binding.action, node)
            kind, key = "view" if is_view else "action", context.get_key_display(binding)
            found.setdefault(name, (rank, Command(kind, binding.description, binding.tooltip, run, key)))
    for _, command in sorted(found.values(), key=lambda entry: entry[0]):
        yield command


def fetch_places(context: AppContext, client: Client) -> list[Command]:
    """Runs off the UI loop."""
    now = client.changes(kinds=("hosts", "jobs", "services"))
    return [
        *(Command("host", host.name, host.state, partial(context.show_row, "Hosts", host.name)) for host in now.hosts),
        *(
            Command("service", service.id, service.state, partial(context.show_row, "Services", service.id))
            for service in now.services or ()
        ),
        *(
            Command("job", f"{job.id} {job.name}", f"{job.state}, {job.user}", partial(context.show_job, job))
            for job in sorted(now.jobs, key=lambda job: -(job.id or 0))
        ),
    ]
