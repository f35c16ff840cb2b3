"""Send a handover to Slurm once. A new try is made only when every earlier one is known to have left nothing there."""

from workbench.hosts.slurm import commands
from workbench.hosts.slurm.handover import Handover
from workbench.hosts.slurm.login import Login
from workbench.model.cluster import SlurmSettings
from workbench.runner.messages import Outcome


async def hear(login: Login, handover: Handover) -> None:
    """Catch up with the tries that an earlier link made, or with one that was slow."""
    while (answer := await login.run_once(_next_try(handover), None, "")) is not None:
        if isinstance(answer, str):
            handover.stage = "sending"
            return
        _take_in(handover, answer)
    if handover.stage in ("unheard", "sending"):
        handover.stage = "unsent"


async def send(login: Login, settings: SlurmSettings, handover: Handover, keys: list[str], *, held: bool) -> None:
    words = commands.sbatch_words(
        settings,
        handover.name,
        {**handover.job, "held": held},
        [handover.places[key] for key in keys],
        handover.where,
    )
    script = commands.batch_script(settings, handover.name, handover.job, handover.where)
    handover.stage = "sending"  # It stays so if the call fails, since sbatch may have started all the same.
    answer = await login.run_once(_next_try(handover), words, script)
    if isinstance(answer, dict):
        _take_in(handover, answer)


async def resolve_doubt(login: Login, handover: Handover, *, is_queued: bool) -> None:
    """The records are read after the queue, so a job that ran and was forgotten in between is not missed."""
    is_there = is_queued or any(each["node"] for each in await login.records(list(handover.places)))
    handover.stage = "sent" if is_there else "unsent"


def _next_try(handover: Handover) -> str:
    return f"{handover.name}.try{handover.tries + 1}"


def _take_in(handover: Handover, outcome: Outcome) -> None:
    handover.tries += 1
    handover.slurm_id, handover.complaint = commands.submitted_id(outcome), commands.said(outcome)
    handover.is_capped = handover.slurm_id is None and commands.is_at_cap(outcome)
    if handover.slurm_id is not None:
        handover.stage = "sent"
    elif handover.is_capped:
        handover.stage = "unsent"
    elif commands.is_refusal(outcome):
        handover.stage = "refused"
    else:
        handover.stage = "unsent" if commands.never_arrived(outcome) else "doubted"
