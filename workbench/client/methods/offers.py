"""Launching on chosen hosts, usage, and users' own schedulers."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from workbench.client.methods.base import Base
from workbench.model.errors import InputError
from workbench.protocol import views

if TYPE_CHECKING:
    from workbench.client.periods import Bound
    from workbench.client.subscription import Duration, Subscription


class OfferMethods(Base):
    def launch(self, job: int, *, on: str | Sequence[str]) -> views.Job:
        """Start a held or waiting job on these hosts now. Raises `Refused` with the reason if it cannot."""
        from workbench.formats.text.hostnames import expand

        hosts = expand(on if isinstance(on, str) else ",".join(on))
        return self._call("launch", views.Job, repeatable=False, job=job, hosts=hosts)

    def usage(self, *, by: str = "user", since: "Bound" = None, until: "Bound" = None) -> list[views.Usage]:
        """CPU- and GPU-hours by `user` or `role`, and what each holds now."""
        from workbench.client.periods import read_period

        if by not in ("user", "role"):
            raise InputError(f"Usage is reported by user or by role, not by {by!r}.")
        return self._call("usage", list[views.Usage], repeatable=True, by=by, **read_period(since, until))

    def subscribe(self, role: str | None = None, *, offer_timeout: "Duration" = 10) -> "Subscription":
        """Take offers under `role`, by default your own, as a scheduler of your own."""
        from workbench.client.subscription import Subscription

        return Subscription(self._connection, self._cluster, role, offer_timeout)
