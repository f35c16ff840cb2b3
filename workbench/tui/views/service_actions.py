"""What can be done to whole services, each after a question."""

from collections.abc import Callable, Sequence

from workbench.client.client import Client
from workbench.protocol.views import Service
from workbench.tui import cells
from workbench.tui.actions import RowAction
from workbench.tui.cells import Line
from workbench.tui.dialogs.confirm import Question


def _subject(service: Service) -> Line:
    return [(f"{service.id}  ", "text"), (f"v{service.version}, {service.healthy} of {service.desired} ready", "muted")]


def _named(services: Sequence[Service]) -> str:
    return services[0].id if len(services) == 1 else cells.count(len(services), "service")


def _calling(method: Callable[[Client, str], object], doing: str) -> Callable[[Client, Sequence[Service]], str]:
    def perform(client: Client, services: Sequence[Service]) -> str:
        for service in services:
            method(client, service.id)
        return f"{doing} {_named(services)}."

    return perform


def _asking(verb: str, consequence: str) -> Callable[[Sequence[Service]], Question]:
    def ask(services: Sequence[Service]) -> Question:
        instances = cells.count(sum(len(service.tasks) for service in services), "running instance")
        return Question(
            f"{verb} {_named(services)}?", list(map(_subject, services)), consequence.format(instances), verb
        )

    return ask


def stays(service: Service) -> bool:
    return service.state != "removing"


SERVICE_ACTIONS = (
    RowAction[Service](
        "services.restart",
        "r",
        "restart",
        "replace every instance, after asking",
        stays,
        _calling(Client.service_restart, "Restarting"),
        _asking("Restart", "This replaces {}, as an upgrade would."),
    ),
    RowAction[Service](
        "services.rollback",
        "b",
        "roll back",
        "go back to the version before, after asking",
        lambda service: stays(service) and service.can_roll_back,
        _calling(Client.service_rollback, "Rolling back"),
        _asking("Roll back", "This replaces {} with the version before, as an upgrade would."),
    ),
    RowAction[Service](
        "services.remove",
        "x",
        "remove",
        "remove the service, after asking",
        stays,
        _calling(Client.service_remove, "Removing"),
        _asking("Remove", "This stops {} and forgets the definition."),
    ),
)
