"""Showing, trying and applying the policy."""

import os
from typing import Any

from workbench.client.methods.base import Base, Path
from workbench.model.errors import Refused
from workbench.protocol import views


def _script(file: Path | None, text: str | None) -> dict[str, Any]:
    from workbench.formats.text.lua import script_arguments

    return script_arguments(None if file is None else os.fspath(file), text)


class PolicyMethods(Base):
    def policy_show(self, *, version: int | None = None) -> views.Policy:
        """The policy in force, or an earlier `version` of it."""
        return self._call("policy_show", views.Policy, version=version)

    def policy_history(self) -> list[views.PolicyVersion]:
        return self.policy_show().versions

    def policy_check(self, file: Path | None = None, *, text: str | None = None) -> views.PolicyCheck:
        """Load a script, given as a file or as text, apart from the live one. With neither, the cluster's own."""
        return self._call("policy_check", views.PolicyCheck, **_script(file, text))

    def policy_test(self, file: Path | None = None, *, text: str | None = None, limit: int = 100) -> views.PolicyTrial:
        """Replay the last `limit` submissions, as they were made, through a script. Nothing changes."""
        return self._call("policy_test", views.PolicyTrial, **_script(file, text), limit=limit)

    def policy_apply(
        self, file: Path | None = None, *, text: str | None = None, version: int | None = None
    ) -> views.Policy:
        """Put a script, or an earlier `version`, in force. Raises `Refused` if it does not load."""
        return self._call("policy_apply", views.Policy, **_script(file, text), version=version)

    def policy_rollback(self) -> views.Policy:
        """Apply the version before the one in force."""
        versions = self.policy_history()
        if len(versions) < 2:
            raise Refused("There is no earlier version of the policy.")
        return self.policy_apply(version=versions[-2].version)

    def policy_remove(self) -> views.Policy:
        """Stop using a policy that was applied. Its versions are kept."""
        return self._call("policy_remove", views.Policy)
