"""The attempts that go to Slurm as one job: a single task, a gang, or tasks of an array."""

from dataclasses import dataclass
from typing import Any, Literal, cast

from workbench.hosts.slurm.commands import Limits
from workbench.runner.frames import Message
from workbench.runner.messages import SLURMS_OWN, Delegation, Launch

Stage = Literal["unheard", "unsent", "sending", "doubted", "sent", "refused"]
"""`unheard`: earlier tries' answers are not read yet. `doubted`: only the queue can tell how the last one went."""

_KEPT = ("SLURM_ARRAY_TASK_", "SLURM_SUBMIT_")


@dataclass
class Handover:
    """It is stored on the login node before Slurm is asked, so all of it can be found again after a crash."""

    name: str
    job: Delegation
    places: dict[str, str]
    """By key: the rank, or the index in Slurm's array."""
    where: dict[str, str]
    """The paths that the login node gave."""
    stored: Message
    stage: Stage = "unheard"
    tries: int = 0
    slurm_id: str | None = None
    complaint: str = ""
    """What the last sbatch said."""
    is_capped: bool = False
    """The last try met Slurm's limit on submitted jobs."""
    tried_at: float = 0.0

    @classmethod
    def deleted(cls, job: str) -> "Handover":
        """It stands for all of a job's handovers whose files are gone. Only the queue still tells of them."""
        return cls(job, cast(Delegation, {"index": None, "nodes": 1}), {}, {"root": ""}, {}, "sent")

    @property
    def is_deleted(self) -> bool:
        return not self.stored

    @classmethod
    def from_stored(cls, name: str, stored: Message, where: dict[str, str]) -> "Handover":
        places = {attempt["key"]: place for place, attempt in stored["attempts"].items()}
        return cls(name, stored["job"], places | dict.fromkeys(stored["holders"], "0"), where, stored)

    def index_of(self, key: str) -> str:
        """In Slurm's array, and empty if it is none."""
        return self.places[key] if self.job["index"] is not None else ""

    def output_of(self, key: str) -> str:
        return ".".join(filter(None, (self.name, self.index_of(key))))

    def id_of(self, key: str) -> str:
        return "_".join(filter(None, (self.slurm_id, self.index_of(key))))


def without_moved(handovers: list[Handover]) -> list[Handover]:
    """A part that was split off is still in its parent's file, so an attempt belongs to the smallest that holds it."""
    taken: set[str] = set()
    for handover in sorted(handovers, key=lambda each: len(each.places)):
        handover.places = {key: place for key, place in handover.places.items() if key not in taken}
        taken.update(handover.places)
    return handovers


def stored_form(launches: list[Launch], limits: Limits) -> Message:
    """One launch whole, and for each attempt only what differs, since an array's launches are nearly alike."""
    job = launches[0]["delegation"]
    running = [launch for launch in launches if not launch.get("hold")]
    indexes = [launch["delegation"]["index"] or 0 for launch in running]
    is_numbered = job["index"] is not None and max(indexes) < limits.array_size
    in_all = {
        name: value for name, value in _environment(running[0]).items() if all(name in each["env"] for each in running)
    }
    common = cast(dict[str, Any], running[0].copy()) | {"env": in_all}
    del common["delegation"]
    if "batch" in common:
        common["batch"] = common["batch"] | {"has_real_srun": True}
    attempts = {}
    for position, launch in enumerate(running):
        env = {name: value for name, value in _environment(launch).items() if common["env"].get(name) != value}
        own: dict[str, Any] = {"key": launch["key"], "task": launch["task"], "env": env}
        if launch["command"] != common["command"]:
            own["command"] = launch["command"]
        if "batch" in launch:
            own["batch"] = launch["batch"] | {"has_real_srun": True}
        attempts[str(indexes[position] if is_numbered else position)] = own
    holders = [launch["key"] for launch in launches if launch.get("hold")]
    return {"job": job, "launch": common, "attempts": attempts, "holders": holders}


def _environment(launch: Launch) -> dict[str, str]:
    """There, Slurm itself describes the job."""
    env = launch["env"]
    return {name: value for name, value in env.items() if name.startswith(_KEPT) or not name.startswith(SLURMS_OWN)}
