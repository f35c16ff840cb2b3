"""Who is making a call."""

import hashlib
from contextlib import ExitStack
from dataclasses import dataclass

from workbench.hosts.streams import HostStream
from workbench.model.errors import Refused


@dataclass
class Caller:
    user: str
    connection: int
    blob: bytes = b""
    """The bytes that came with the call."""
    reply_blob: bytes = b""
    stream: tuple[HostStream, ExitStack] | None = None
    """What the connection carries after the reply, and what to close when it ends."""
    is_admin: bool = False
    runs_controller: bool = False
    admins: tuple[str, ...] = ()
    """Whom to ask."""

    def may_touch(self, owner: str) -> bool:
        return self.is_admin or owner == self.user

    def check_owns(self, subject: str, owner: str) -> None:
        if not self.may_touch(owner):
            raise Refused(f"{subject} belongs to {owner}. Ask them, or an admin: {', '.join(self.admins)}.")

    def check_admin(self, action: str) -> None:
        if not self.is_admin:
            raise Refused(f"Only an admin may {action}. Ask {' or '.join(self.admins)}.")

    def own_token(self, token: str) -> str:
        """The same token from two users names two different requests."""
        return token if self.runs_controller else hashlib.sha256(f"{self.user}:{token}".encode()).hexdigest()[:32]
