"""Applying services and changing them."""

from collections.abc import Mapping
from contextlib import closing

from msgspec.structs import replace

from workbench.client.methods.base import Base, Path, Progress, new_token
from workbench.model.errors import Refused
from workbench.model.wording import no_such
from workbench.protocol import views


class ServiceMethods(Base):
    def services(self) -> list[views.Service]:
        return self._call("services", list[views.Service])

    def service(self, id: str) -> views.Service:
        """One service. The leading slash of its id is optional."""
        known, wanted = {service.id: service for service in self.services()}, "/" + id.strip("/")
        if wanted not in known:
            raise Refused(no_such("service", wanted, known))
        return known[wanted]

    def service_apply(
        self, file: Path | Mapping[str, object], *, dry_run: bool = False, progress: Progress | None = None
    ) -> views.ServiceChange:
        """Create or change a service from a Marathon app definition: a JSON or YAML file, or a mapping."""
        from workbench.client.staging.submission import prepare_instance
        from workbench.formats.job.stage import is_url
        from workbench.formats.marathon.app import read_app

        app, token = read_app(file), new_token()

        def send(definition: object, **options: object) -> views.ServiceChange:
            return self._call(
                "service_apply", views.ServiceChange, repeatable=True, definition=definition, token=token, **options
            )

        if app.stage and not dry_run:  # A refusal should come before a long download.
            send(app.definition, dry_run=True, preflight=True)
        submission = prepare_instance(app.definition.request, app.stage, self._cluster.state_dir, dry_run, progress)
        with closing(submission):
            if not dry_run:
                submission.upload(self._connection, progress, token)
            unfetched = dry_run and any(is_url(path.source) for path in app.stage)
            change = send(replace(app.definition, request=submission.request), dry_run=dry_run, unfetched=unfetched)
        change.notes[:0] = app.notes + submission.notes
        return change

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
