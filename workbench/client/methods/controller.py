"""Starting, checking and stopping the controller."""

from collections.abc import Sequence
from typing import Any

from workbench.client.connection.connection import start_controller
from workbench.client.methods.base import Approval, Base, Note
from workbench.formats.cluster.file import find_cluster
from workbench.model.errors import InputError, Unavailable
from workbench.protocol import views
from workbench.version import __version__


class ControllerMethods(Base):
    def up(
        self, *, take_over: bool = False, install: bool = False, uninstall: bool = False, note: Note | None = None
    ) -> views.Status:
        """Start the controller if need be. `take_over` breaks a lock that a dead machine left.

        `install` adds a systemd user unit that starts it at boot, and `uninstall` removes that.
        """
        if install and uninstall:
            raise InputError("Give --install or --uninstall, not both.")
        if take_over or install or uninstall:
            self._refuse_remotely(f"up --{'take-over' if take_over else 'install' if install else 'uninstall'}")
        if take_over and not self._connection.is_running():
            start_controller(self._cluster, take_over=True)
        if install or uninstall:
            from workbench.client.connection.systemd_unit import Unit

            unit = Unit(self._cluster)
            if install:
                notes = unit.install(self.down, self._connection.is_running)
            else:
                notes = [f"Removed {unit.path}." if unit.uninstall() else "No unit was installed."]
            if note is not None:
                note(" ".join(notes))
        self._connection.ensure_running()
        return self.status()

    def status(self) -> views.Status:
        found = self._call("status", views.Status)
        found.warnings.extend(self._version_warnings(found.version))
        return found

    def _version_warnings(self, version: str) -> list[str]:
        if version == __version__:
            return []
        fix = "`workbench down` and then `workbench up` replace it, and tasks go on"
        if self._connection.tunnel is not None:
            fix = f"Install the same version here and on {self._connection.tunnel.shown}; there, {fix}"
        return [f"The controller is version {version}, and this client {__version__}. {fix}."]

    def down(self, *, cancel: bool = False) -> bool:
        """Stop the controller; tasks go on unless `cancel`. Return whether there was anything to stop."""
        if not cancel and not self._connection.is_running():
            return False
        stopped = self._call("down", views.Stopped, cancel=cancel)
        self._connection.await_exit()
        if stopped.silent_hosts:
            raise Unavailable(
                f"The controller is down, but tasks may still run on {', '.join(stopped.silent_hosts)}, which did not "
                "answer. They are stopped when a controller next reaches them."
            )
        return True

    def reload(self) -> views.Status:
        """Reread the cluster file. A bad file changes nothing."""
        if self._connection.tunnel is None:
            self._cluster = find_cluster(self._cluster.path)
        return self._call("reload", views.Status, path=self._cluster.path)

    def doctor(self, *, hosts: Sequence[str] = (), accept_host_keys: Approval = False) -> list[views.Finding]:
        """Check the hosts. Approving a jump host's key may bring up the keys behind it, which are offered in turn."""
        seen: set[tuple[str, str]] = set()
        while True:
            findings = self._call("doctor", list[views.Finding], hosts=hosts)
            approved = False
            for key in (finding.unknown_key for finding in findings):
                if key is not None and (key.host, key.fingerprint) not in seen:
                    seen.add((key.host, key.fingerprint))
                    if accept_host_keys(key) if callable(accept_host_keys) else accept_host_keys:
                        self.trust(key)
                        approved = True
            if not approved:
                warnings = self._version_warnings(self._call("status", dict[str, Any])["version"])
                return [views.Finding(host=None, level="warning", message=each) for each in warnings] + findings

    def trust(self, key: views.HostKey) -> None:
        """Approve a key that `doctor` reported. Refused if the host shows another key by now."""
        self._call("trust", bool, host=key.host, fingerprint=key.fingerprint)
