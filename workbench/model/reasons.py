"""Why work waits, has ended or was declined. Code branches on a reason's code; its text is for people."""

import re
from typing import Literal, NamedTuple

# fmt: off
Code = Literal[
    # It waits
    "held", "dependency", "begin_time", "array_throttle", "priority", "quota", "booked", "backing_off",
    "reservation", "connecting", "never_fits", "with_slurm", "retrying", "unstaged",
    # for what is in its way on the hosts
    "resources", "host_excluded", "host_unavailable", "host_too_small", "port_taken", "constraint",
    "checkpoint_elsewhere", "service_waiting", "gpus_unavailable", "booked_ahead", "too_few_hosts", "maintenance",
    # It is under way
    "preparing", "staging", "moving_checkpoint", "checkpoint_stuck", "host_silent", "login_failed", "at_risk", "idle",
    # It makes room
    "will_yield", "yielding", "checkpointed", "requeued", "requeue_asked", "checkpoint_lost",
    # It has ended
    "exit", "signal", "time_limit", "memory_limit", "launch_failed", "lost", "cancelled", "preempted", "missed",
    "lease_ended", "dependency_failed", "rank_failed", "script_ended", "unhealthy", "unwanted", "ended_elsewhere",
    "left_idle",
    "preparation_failed",
    # An offer
    "reserved", "declined", "rescinded",
    "other",
]

_WORDS_OF_0_1: dict[Code, str] = {
    "lost": "lost: ", "exit": r"exit -?\d", "time_limit": "reached its time limit",
    "memory_limit": "over its memory limit", "launch_failed": r"(\S+: )?could not start: ",
    "cancelled": r"(lease \d+ was )?cancelled by ", "retrying": r"attempt \d+ failed", "rank_failed": r"rank \d+: ",
    "script_ended": "the script has ended", "unhealthy": "unhealthy: ", "at_risk": "at risk",
    "missed": r"(.* was )?missed: ", "lease_ended": r"reservation \d+ ended|its lease ended",
    "dependency_failed": ".*which it had to follow", "yielding": "making room", "checkpointed": "checkpointed",
    "requeued": "requeued", "unstaged": ".* before (they were|every host was) staged", "will_yield": "will be ",
    "preempted": "(it started late, and )?a booking needed", "checkpoint_stuck": "still trying", "held": "held",
    "unwanted": "the service |the controller was stopped|a new version|its host was silent",
}
# fmt: on


class Reason(NamedTuple):
    code: Code
    text: str

    def __str__(self) -> str:
        return self.text

    def after(self, prefix: str) -> "Reason":
        return Reason(self.code, prefix + self.text)


class Explained:
    """For records with the fields `reason` and `reason_code`, which `why` reads and sets together."""

    __slots__ = ()
    reason: str | None
    reason_code: Code | None

    def __post_init__(self) -> None:
        if self.reason is not None and self.reason_code is None:
            self.why = Reason(_code_from_0_1(self.reason), self.reason)

    @property
    def why(self) -> Reason | None:
        return None if self.reason is None else Reason(self.reason_code or "other", self.reason)

    @why.setter
    def why(self, reason: Reason | None) -> None:
        self.reason_code, self.reason = reason or (None, None)  # type: ignore[misc]


def _code_from_0_1(text: str) -> Code:
    """Release 0.1 stored and sent only the words. Nothing else may read them."""
    words = re.sub(r"\Atask \d+\.\d+: ", "", text)
    return next((code for code, pattern in _WORDS_OF_0_1.items() if re.match(pattern, words)), "other")
