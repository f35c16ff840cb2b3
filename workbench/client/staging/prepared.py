"""A request that is ready to be sent, with the content that has to reach the controller first."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from msgspec.structs import replace

from workbench.client.connection.connection import Connection
from workbench.model.request import JobRequest
from workbench.protocol.calls import OfflineHosts

if TYPE_CHECKING:
    from workbench.client.staging.environment import Environment
    from workbench.client.staging.manifest import Scratch
    from workbench.client.staging.snapshot import Content, Item

Progress = Callable[[int, int], None]


class Submission(NamedTuple):
    request: JobRequest
    notes: list[str]
    contents: "Sequence[Content]" = ()
    switches: frozenset[str] = frozenset()
    """The options that `sbatch` was given, from whichever source."""
    scratch: "Scratch | None" = None
    secrets: Mapping[str, str] = {}
    items: "Mapping[str, Item]" = {}
    """What is staged, by path."""
    environment: "Environment | None" = None

    def with_packages(self, connection: Connection, progress: Progress | None) -> "Submission":
        """Add those of its environment, for the hosts that have no route to an index."""
        if self.environment is None or self.request.deps is None or self.environment.needs.is_conda:
            return self
        offline = connection.call(
            OfflineHosts(self.environment.routes(), self.request.hosts, self.request.env.get("UV_OFFLINE", ""))
        )
        if not offline:
            return self
        from workbench.client.staging.offline import get_packages

        bundles, notes = get_packages(self.environment, offline, progress)
        deps = replace(self.request.deps, packages={platform: each[-1].hash for platform, each in bundles.items()})
        changed = self._replace(request=replace(self.request, deps=deps), notes=self.notes + notes)
        return changed.carrying(list({each[-1].hash: each for each in bundles.values()}.values()))

    def carrying(self, bundles: "Sequence[Sequence[Content]]") -> "Submission":
        from workbench.client.staging.carried import carry

        request, contents = carry(self.request, self.contents, bundles)
        return self._replace(request=request, contents=contents)

    def close(self) -> None:
        """Remove what was fetched and unpacked."""
        if self.scratch is not None:
            self.scratch.close()

    def upload(self, connection: Connection, progress: Progress | None = None, token: str = "") -> None:
        """`gc` spares the content until the job with this `token` is submitted."""
        if self.contents:
            from workbench.client.staging.upload import upload

            upload(connection, self.contents, progress, token)
