"""What makes a job's tasks the instances of a service: their ports, their checks and how they are stopped."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

PortNumber = Annotated[int, Meta(ge=0, le=65535)]
Seconds = Annotated[float, Meta(ge=0, le=10**9)]


class Port(Struct, frozen=True, omit_defaults=True):
    number: PortNumber = 0
    """The port to bind only with `Instance.require_ports`, and then unless it is 0."""
    name: str | None = None


class Check(Struct, frozen=True, omit_defaults=True, kw_only=True):
    """It runs on the instance's host."""

    protocol: Literal["http", "https", "tcp", "command"] = "http"
    path: str = "/"
    port_index: int = 0
    port: PortNumber | None = None
    """Overrides `port_index`."""
    command: str | None = None
    statuses: tuple[int, ...] = ()
    """The HTTP statuses that pass. Empty means 200 to 399."""
    delay_s: Seconds = 0
    grace_s: Seconds = 300
    interval_s: Seconds = 60
    timeout_s: Seconds = 20
    max_failures: int = 3
    """0 never stops the instance."""


class Instance(Struct, frozen=True, omit_defaults=True, kw_only=True):
    service: str
    ports: tuple[Port, ...] = ()
    require_ports: bool = False
    health_checks: tuple[Check, ...] = ()
    readiness_checks: tuple[Check, ...] = ()
    kill_grace_s: int = 3
    labels: dict[str, str] = {}
    disk_mb: int = 0
    """Told to the instance, and not counted."""

    @property
    def fixed_ports(self) -> tuple[int, ...]:
        return tuple(port.number for port in self.ports if port.number) if self.require_ports else ()
