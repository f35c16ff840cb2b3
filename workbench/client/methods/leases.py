"""Booking, extending and cancelling leases."""

from contextlib import closing
from datetime import timedelta
from functools import partial
from typing import Any

from workbench.client.methods.base import Base, new_token
from workbench.model.errors import InputError
from workbench.protocol import views


class LeaseMethods(Base):
    def reserve(self, **flags: Any) -> views.Lease:
        """Book resources from `at` or `now`, for the duration `for_` or `until` a time. Raises `Conflict` if taken.

        The other keywords are cpus, mem, gpus, gpu_mem, exclusive, nodes, pack, host, partition, role, name and force,
        and stage and unpack for files to copy to its hosts ahead of its jobs.
        """
        from workbench.client.staging.submission import prepare_reservation

        with closing(prepare_reservation(flags, self._cluster.state_dir)) as submission:
            submission.upload(self._connection, token=(token := new_token()))
        book = partial(self._call, "reserve", views.Lease, request=submission.request, token=token)
        with self._withdrawing("lease", lambda: f"Lease {self.lease_cancel(book().id)[0].id} is cancelled."):
            lease = book()
        lease.notes[:0] = submission.notes
        return lease

    def lease_extend(self, id: int, duration: float | str | timedelta, *, force: bool = False) -> views.Lease:
        """Make a reservation, or a job's time limit, longer by `duration`."""
        from workbench.formats.text.located_values import Node, from_python, positive

        duration_s = positive(Node.duration)(from_python(duration, "duration"))
        return self._call("lease_extend", views.Lease, lease=id, duration_s=duration_s, force=force, token=new_token())

    def lease_cancel(self, *ids: int) -> list[views.Lease]:
        """The jobs under the leases are cancelled too."""
        if not ids:
            raise InputError("Name at least one lease to cancel.")
        return self._call("lease_cancel", list[views.Lease], leases=ids)
