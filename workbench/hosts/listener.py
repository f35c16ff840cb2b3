"""What a link tells its owner. Every call is made on the event loop."""

from typing import Protocol

from workbench.runner.frames import Message
from workbench.runner.messages import Facts, GpuSurvey, Report, Sample, Verdict


class LinkListener(Protocol):
    def connected(self, host: str, facts: Facts) -> None:
        """The runner answers. Orders given while the link was down were dropped, so ask for reports."""

    def disconnected(self, host: str, reason: str) -> None:
        """The link broke, or an attempt to make it failed. It keeps trying."""

    def reported(self, host: str, report: Report) -> None: ...

    def checked(self, host: str, verdict: Verdict) -> None: ...

    def sampled(self, host: str, sample: Sample) -> None: ...

    def surveyed(self, host: str, survey: GpuSurvey) -> None: ...

    def relay(self, host: str, ticket: str, call: Message) -> None:
        """`srun` has a call for another host. Answer with `HostLink.relayed`."""

    def staging(self, host: str, key: str, sent_bytes: int, total_bytes: int) -> None: ...

    def changed(self, host: str, keys: list[str]) -> None:
        """What there is to show of the host, or of these attempts, is new. Their states are not."""
