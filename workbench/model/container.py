"""The container that a job's tasks run in."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from workbench.model.constraints import Constraint
from workbench.model.service_instance import PortNumber

MOST_VOLUMES = 100
ATTRIBUTE = "container"
"""Of a host: the runtimes that it has, with commas between."""

Kind = Literal["registry", "sif", "docker-archive", "oci-archive"]


class Volume(Struct, frozen=True, array_like=True):
    host_path: str
    container_path: str
    is_read_only: bool


class PortMapping(Struct, frozen=True, array_like=True):
    container_port: PortNumber
    """0 is the same as on the host."""
    protocols: tuple[Literal["tcp", "udp"], ...]


class Container(Struct, frozen=True, omit_defaults=True):
    name: Annotated[str, Meta(pattern=r"^[^-]", max_length=4096)]
    """A registry's reference, or a file on the submitter's machine."""
    kind: Kind = "registry"
    content: str = ""
    """For a file: the manifest that the job carries."""
    always_pull: bool = False
    keeps_entrypoint: bool = False
    """The command gives the arguments of the image's own program."""
    has_no_command: bool = False
    """The image's own runs, and the job's is only shown."""
    volumes: Annotated[tuple[Volume, ...], Meta(max_length=MOST_VOLUMES)] = ()
    mappings: tuple[PortMapping, ...] | None = None
    """With a network of its own: where each of the instance's ports leads."""

    def __str__(self) -> str:
        return self.name

    def runtimes(self, *, is_service: bool = False) -> tuple[str, ...]:
        """Those that can run it, the best first. Servers' images often write where Apptainer's are read-only."""
        if self.kind == "sif" or self.name.startswith(("oras://", "library://")):
            return ("apptainer",)
        if self.mappings is not None:
            return "podman", "docker"
        return ("podman", "docker", "apptainer") if is_service else ("apptainer", "podman", "docker")

    @property
    def constraint(self) -> Constraint:
        return Constraint(ATTRIBUTE, "HAS", "|".join(self.runtimes()))
