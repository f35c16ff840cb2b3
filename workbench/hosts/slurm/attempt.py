"""What is known of one attempt on Slurm, and what its record and Slurm's word add up to."""

from dataclasses import dataclass
from typing import Literal

from workbench.hosts.slurm import commands
from workbench.hosts.slurm.commands import Entry
from workbench.hosts.slurm.handover import Handover
from workbench.runner.journal import NO_RECORD
from workbench.runner.messages import Report

Order = Literal["cancel", "hold", "release"]
_KILLED = (128 + 9, 128 + 15)


@dataclass
class Attempt:
    handover: Handover | None = None
    was_sought: bool = False
    """Until the login node has been asked, having no handover means nothing."""
    node: str | None = None
    """Set once it has started."""
    entry: Entry | None = None
    ids: list[str] | None = None
    """Its live jobs in Slurm. None while there is only an old id, which may have gone to another job since."""
    absences: int = 0
    """The looks at the queue, in a row, that found it over or gone."""
    looks_since_end: int | None = None
    is_held: bool = False
    """In Slurm."""
    is_stopping: bool = False
    is_asked_after: bool = False
    order: Order | None = None
    """What Slurm has yet to hear."""
    listed_at: float | None = None
    """When Slurm was last known to have it."""
    was_removed: bool = False

    def see(self, entries: list[Entry]) -> None:
        """Take in a look at the queue. There are two entries if Slurm acted late on an sbatch that had timed out."""
        entries = [each for each in entries if each.state != "REVOKED"] or entries  # The cluster that has it knows.
        live = [each for each in entries if each.end is None]
        self.ids, self.absences = [each.id for each in live], 0 if live else self.absences + 1
        self.entry = min(live or entries, key=lambda each: each.state in ("PENDING", "COMPLETED"), default=self.entry)
        self.is_held = any(each.reason == "JobHeldUser" for each in live)
        if self.looks_since_end is not None:
            self.looks_since_end += 1
        if self.is_stopping and any(each.state != "COMPLETING" for each in live):
            self.order = "cancel"

    def notice_removal(self, is_listed: bool, now: float, memory_s: int) -> None:
        """Slurm lists an end for `memory_s`, except that of a waiting task of an array that is cancelled by itself."""
        if is_listed:
            self.listed_at, self.was_removed = now, False
        elif self.listed_at is not None and self.node is None and (self.entry is None or self.entry.state == "PENDING"):
            self.was_removed |= not memory_s or now - self.listed_at < memory_s

    @property
    def verdict(self) -> tuple[str, str] | None:
        """How it ended according to Slurm, if it has."""
        if not self.absences:
            return None
        if self.is_stopping:
            return "stopped", "cancelled"
        if self.handover is not None and self.handover.is_deleted:
            return "lost", NO_RECORD
        if self.was_removed:
            return commands.CANCELLED
        return (self.entry.end if self.entry else None) or commands.FORGOTTEN

    def conclude(self, report: Report) -> Report | None:
        """The end to report, given its record's. None while Slurm has yet to hear of a cancellation, or to say why."""
        handover, verdict = self.handover, self.verdict
        if handover is None:
            return report if self.was_sought else None
        if self.is_stopping:
            return report if self.order is None or handover.stage in ("unsent", "refused") else None
        if report["cause"] != "stopped" and not (report["cause"] == "exited" and report["exit_code"] in _KILLED):
            return report
        # A signalled wrapper cannot know why. One rank's death does not end Slurm's job, so that is not awaited.
        self.looks_since_end = self.looks_since_end or 0
        goes_on = handover.job["nodes"] > 1 and self.looks_since_end and self.entry and self.entry.state == "RUNNING"
        if verdict is None and not goes_on:
            return None
        if verdict is not None and verdict[0] != "failed_elsewhere":
            report["cause"], report["detail"] = verdict
        elif report["cause"] == "stopped":
            report["cause"], report["detail"] = "failed_elsewhere", "it was sent SIGTERM on its node"
        return report

    @property
    def unrecorded_end(self) -> tuple[str, str] | None:
        """For one whose record has no end. It gets a second look, since a network disk may be slow to show it."""
        if self.is_stopping and self.handover is not None and self.handover.stage == "unsent":
            return "stopped", "cancelled"
        return self.verdict if self.absences > 1 else None
