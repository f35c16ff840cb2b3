"""What `sbatch` says under its own name."""

import re
import time

from workbench.model.errors import InputError, WorkbenchError
from workbench.protocol import views
from workbench.slurm_commands import spelling
from workbench.slurm_commands.invocation import Failure, Invocation

_BAD_USAGE = 255
_VERDICTS = {
    "There is no partition": "Invalid partition name specified",
    "There is no host": "Invalid node name specified",
    "to run after|had to follow|to follow": "Job dependency problem",
    "allows .* at most": "Requested time limit is invalid (missing or exceeds some limit)",
    "is no reservation|is not a reservation": "Requested reservation is invalid",
    "may not use the role": "Invalid account or account/partition combination specified",
    "could never run.*features": "Invalid feature specification",
    "could never run": "Requested node configuration is not available",
    "(?<=The policy refused the request: ).*(?=.)": "",
}
"""Slurm's last line, by what our refusal says. It is only for show, after that refusal in full."""


def refusal(run: Invocation, error: WorkbenchError, what: str = "Batch job submission failed") -> Failure:
    text = str(error)
    lines = [f"{run.name}: error: {line}" for line in text.splitlines()]
    if isinstance(error, InputError):
        return Failure(*lines, status=_BAD_USAGE if re.search("--|has no option", text) else 1)
    verdicts = (verdict or found[0] for pattern, verdict in _VERDICTS.items() if (found := re.search(pattern, text)))
    return Failure(*lines, f"{run.name}: error: {what}: {next(verdicts, 'Unspecified error')}")


def announce(run: Invocation, job: views.Job, switches: frozenset[str]) -> None:
    if "quiet" not in switches:
        run.warn(*(f"sbatch: {note}" for note in job.notes))
    if job.id is None:
        when = f"to start at {spelling.instant(time.time())}" if job.fits_now else "would wait,"
        where = f" on nodes {spelling.host_list(job.fits_now[: job.nodes])}" * bool(job.fits_now)
        using = f"using {job.cpus * job.nodes:g} processors{where} in partition {job.partition or 'all'}"
        run.warn(f"sbatch: Job 0 {when} {using}")
    elif "parsable" in switches or "quiet" not in switches:
        run.print(str(job.id) if "parsable" in switches else f"Submitted batch job {job.id}")
    run.out.flush()
