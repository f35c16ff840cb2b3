"""The forms that apply and scale a service. Each shows a dry run, and changes nothing until that is confirmed."""

import os
import re
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path

from textual.widget import Widget

from workbench.client.client import Client
from workbench.formats.text.hostnames import compress
from workbench.protocol.views import Service, ServiceChange
from workbench.tui import cells
from workbench.tui.cells import Line
from workbench.tui.context import context_of
from workbench.tui.dialogs.confirm import Confirm, Question
from workbench.tui.dialogs.form import FormField, FormScreen, Problems
from workbench.tui.dialogs.job_form import Form

_EFFECTS = {
    "created": "This creates the service.",
    "scaled": "The other instances are left as they are.",
    "updated": "This changes only how the service is managed.",
    "upgraded": "Every instance is replaced, in a rolling upgrade.",
}


def _instances(verb: str, hosts: Sequence[str | None], tone: str) -> Line:
    if not hosts:
        return cells.muted(f"{verb} nothing")
    named = compress(list(dict.fromkeys(host for host in hosts if host)))
    where = f" on {named}" + " and elsewhere" * (None in hosts) if named else ""
    return [(f"{verb} {cells.count(len(hosts), 'instance')}", tone), (where, "text")]


class PreviewedForm(FormScreen[ServiceChange]):
    """The form stays open below the question, so that after No or a refusal its input is still there."""

    VERB = "Preview"

    def change(self, client: Client, form: Form, *, dry_run: bool) -> ServiceChange:
        raise NotImplementedError

    def wording(self, preview: ServiceChange) -> tuple[str, str]:
        """The question, and the button that says yes."""
        raise NotImplementedError

    def send(self, client: Client, form: Form) -> ServiceChange:
        self._previewed = form
        return self.change(client, form, dry_run=True)

    def succeeded(self, preview: ServiceChange) -> None:
        if preview.change == "unchanged":
            context_of(self).report(f"{preview.id} is already like that.", preview.notes)
            self.dismiss(preview)
            return
        title, yes = self.wording(preview)
        lines = [_instances("Starts", preview.starts, "good"), _instances("Stops", preview.stops, "warning")]
        question = Question(title, lines, " ".join([_EFFECTS.get(preview.change, ""), *preview.notes]), yes)
        self.tell("")
        self.app.push_screen(Confirm(question), self._answered)

    def _answered(self, confirmed: bool | None) -> None:
        def done(change: ServiceChange) -> None:
            context_of(self).report(f"{change.id} is {change.change}.", change.notes)
            self.dismiss(change)

        if confirmed:
            self.tell([("Submitting…", "busy")])
            context_of(self).background.call(
                self, lambda client: self.change(client, self._previewed, dry_run=False), done, self.refuse
            )
        else:
            self.sending = False
            self.on_descendant_focus()


class ApplyForm(PreviewedForm):
    def __init__(self, file: str = "") -> None:
        super().__init__({"file": file}, "Apply a service")

    def groups(self) -> Iterator[Widget]:
        help = "A Marathon app definition, as JSON or YAML. You see what would start and stop before it is applied."
        yield from self.row([FormField("file", self.given["file"], help, "service.yaml")])

    def command_line(self, form: Form) -> str:
        return shlex.join(["workbench", "service", "apply", _path(form) or "FILE"])

    def check(self, form: Form) -> Problems:
        return {} if _path(form) else {"file": "Give the path of an app definition."}

    def change(self, client: Client, form: Form, *, dry_run: bool) -> ServiceChange:
        return client.service_apply(Path(_path(form)), dry_run=dry_run)

    def wording(self, preview: ServiceChange) -> tuple[str, str]:
        return f"Apply {preview.id}?", "Apply"


def _path(form: Form) -> str:
    return os.path.expanduser(str(form["file"]).strip())


class ScaleForm(PreviewedForm):
    def __init__(self, service: Service) -> None:
        super().__init__({}, f"Scale {service.id}")
        self._service = service

    def groups(self) -> Iterator[Widget]:
        present = self._service.instances
        help = f"It has {present} now. With 0 it stops, and keeps its definition."
        yield from self.row([FormField("instances", "", help, str(present))])

    def command_line(self, form: Form) -> str:
        return shlex.join(["workbench", "service", "scale", self._service.id, str(form["instances"]).strip() or "N"])

    def check(self, form: Form) -> Problems:
        is_count = re.fullmatch(r"[0-9]{1,9}", str(form["instances"]).strip())
        return {} if is_count else {"instances": "Give a whole number, such as 3."}

    def change(self, client: Client, form: Form, *, dry_run: bool) -> ServiceChange:
        return client.service_scale(self._service.id, int(form["instances"]), dry_run=dry_run)

    def wording(self, preview: ServiceChange) -> tuple[str, str]:
        return f"Scale {preview.id} to {int(self._previewed['instances'])}?", "Scale"
