"""Applying services and changing them."""

from typing import TYPE_CHECKING

from workbench.api import views
from workbench.api.methods.base import Base, new_token

if TYPE_CHECKING:
    pass


class ServiceMethods(Base):
    def services(self) -> list[views.Service]:
        return self._call("services", list[views.Service])

    def service_scale(self, id: str, instances: int, *, dry_run: bool = False) -> views.ServiceChange:
        arguments = {"id": id, "instances": instances, "dry_run": dry_run, "token": new_token()}
        return self._call("service_scale", views.ServiceChange, repeatable=True, **arguments)

    def service_restart(self, id: str) -> views.Service:
        """Replace every instance, as an upgrade would."""
        return self._call("service_restart", views.Service, id=id, token=new_token())

    def service_rollback(self, id: str) -> views.Service:
        """Go back to the version before."""
        return self._call("service_rollback", views.Service, repeatable=False, id=id, token=new_token())

    def service_remove(self, id: str) -> views.Service:
        """It is listed until its instances have stopped."""
        return self._call("service_remove", views.Service, repeatable=False, id=id)
