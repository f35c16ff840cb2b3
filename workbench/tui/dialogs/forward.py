"""The form that forwards a task's port, and the forwards that last while the TUI does."""

import shlex
from collections.abc import Callable, Iterator

from textual.containers import Vertical
from textual.widget import Widget

from workbench.client.client import Client
from workbench.client.output.forward import Forward
from workbench.formats.job.ports import parse_port
from workbench.model.errors import InputError
from workbench.tui.context import AppContext, context_of
from workbench.tui.dialogs.form import FormField, FormScreen, Problems
from workbench.tui.dialogs.job_form import Form

LISTEN_S = 5
"""How long the form waits for the task to listen."""


class Forwards:
    def __init__(self, owner: Widget, changed: Callable[[], None]) -> None:
        self._owner, self._changed = owner, changed
        self.open: list[Forward] = []

    def of(self, target: str) -> list[Forward]:
        return [each for each in self.open if target in (each.task, each.task.partition(".")[0])]

    def add(self, context: AppContext, forward: Forward) -> None:
        def ended(reason: str | None) -> None:
            self.open.remove(forward)
            self._changed()
            context.toast(f"Port {forward.port} is no longer forwarded. {reason or ''}")

        self.open.append(forward)
        self._changed()
        context.background.call(self._owner, lambda _: forward.wait(), ended, ended)

    def __str__(self) -> str:
        return ", ".join(f"{each.task} at {each.url}" for each in self.open)


class ForwardForm(FormScreen[Forward]):
    VERB = "Forward"
    DEFAULT_CSS = "ForwardForm .dialog { max-width: 76; } ForwardForm FormField { min-width: 32; }"

    def __init__(self, target: str, own_port: str) -> None:
        super().__init__({}, f"Forward a port of {'task' if '.' in target else 'job'} {target}")
        self._target, self._own_port = target, own_port
        self._app_context = context_of(self)

    def groups(self) -> Iterator[Widget]:
        own = " Left empty, the job's own --port." * bool(self._own_port)
        help = f"Such as 6006, or 16006:6006 for another number here.{own}"
        yield Vertical(*self.row([FormField("port", "", help, self._own_port or "[local:]port")]), classes="group")

    def command_line(self, form: Form) -> str:
        return shlex.join(["workbench", "forward", self._target, *str(form["port"]).split()])

    def check(self, form: Form) -> Problems:
        if not (port := str(form["port"]).strip() or self._own_port):
            return {"port": "Type the port that the task listens on."}
        try:
            parse_port(port)
        except InputError as error:
            return {"port": str(error)}
        return {}

    def send(self, client: Client, form: Form) -> Forward:
        context = self._app_context

        def note(message: str) -> None:
            context.background.deliver(context, context.toast, message)

        return client.forward(self._target, str(form["port"]).strip() or None, timeout=f"{LISTEN_S}s", note=note)

    def succeeded(self, forward: Forward) -> None:
        self._app_context.toast(
            f"Port {forward.remote_port} of task {forward.task} is at {forward.url} until you quit."
        )
        self.dismiss(forward)
