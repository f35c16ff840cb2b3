"""What is stored for the policy: its versions, and recent submissions as they were made."""

from msgspec import Struct

from workbench.model.request import JobRequest
from workbench.policy.messages import Script, Writes

VERSIONS_KEPT = 100
SUBMISSIONS_KEPT = 1000


class Version(Struct, frozen=True, kw_only=True):
    number: int
    script: Script
    applied_at: float
    user: str | None
    standalone: bool
    """True while it is in force although the cluster file names no policy."""


class Submission(Struct, frozen=True, kw_only=True):
    token: str
    request: JobRequest
    user: str
    kind: str
    at: float
    accepted: bool
    writes: Writes
    """What the policy of the time wrote."""
