"""The commands that look closely at one job, or at what has happened."""

import sys
from datetime import datetime
from itertools import islice
from typing import Annotated

import typer

from workbench.cli import output
from workbench.cli.options import Follow, Job, Json, complete_hosts, complete_jobs, connect, job_id, target
from workbench.client.output.exit_status import standing
from workbench.client.output.job_logs import last_words
from workbench.client.output.service_logs import names_service
from workbench.client.output.streams import write_whole
from workbench.formats.job.options import OPTIONS, JobOption
from workbench.formats.text.hostnames import compress
from workbench.formats.text.sanitize import plain
from workbench.formats.text.units import format_bytes, format_duration
from workbench.model.wording import counted, listed
from workbench.protocol import views

MOST_TASKS_READ = 1000


def show(context: typer.Context, job: Job, as_json: Json = False) -> None:
    """Show all about a job."""
    wanted = job_id(job)
    client = connect(context)
    found = client.show(wanted)
    if as_json:
        output.print_json(found)
    else:
        print_job(found, list(islice(client.iter_tasks(wanted, all=True), MOST_TASKS_READ)))
        if lines := last_words(client, found):
            print("", *map(plain, lines), sep="\n")


def print_job(job: views.Job, tasks: list[views.Task]) -> None:
    heading = {
        "Job": job.id,
        "Name": job.name,
        "State": job.id and job.state,
        "Reason": job.reason,
        "Exit code": job.exit_code,
        "Command": output.command_line(job),
        "User": job.user,
        "Tasks": output.counts(job.counts) if job.array or job.nodes > 1 else None,
    }
    options = {each.label: _shown(each, job) for each in OPTIONS if each.label}
    options |= {
        "CPUs": "a whole host" if job.exclusive else options["CPUs"] or "0",
        "Nodes": options["Nodes"] and options["Nodes"] + ", packed" * job.pack,
        "Time limit": options["Time limit"] or "none",
        "Preempt": job.preempt,
        "After": ", ".join(map(str, job.after)),
        "Environment": " ".join(["yours"] * job.export + [f"{name}={value}" for name, value in job.env.items()]),
        "Staged": ", ".join(job.stage) + f" ({format_bytes(job.stage_bytes)})" * bool(job.stage),
        "Collect": ", ".join(job.collect),
    }
    standing = {
        "Snapshot": job.snapshot,
        "Commit": job.commit and job.commit + ", with uncommitted changes" * bool(job.dirty),
        "Rerun of": job.rerun_of,
        "Begin": output.when(job.begin),
        "Priority": job.priority,
        "Slurm fields": " ".join(f"{name}={value}" for name, value in sorted(job.slurm.items())),
        "Starts in": job.starts_in,
        "Lease": job.lease and f"{job.lease} ({job.lease_kind})",
        "Expected start": output.when(job.expected_start),
        "Submitted": job.id and output.when(job.submitted_at),
        "Started": output.when(job.started_at),
        "Ended": output.when(job.ended_at),
        "Elapsed": output.elapsed(job.started_at, job.ended_at),
        "Host": compress(job.on_hosts or {task.host: None for task in tasks if task.host}),
        "Time left": output.time_left(job.ends_at),
        "Folder": tasks[0].workdir if len(tasks) == 1 else None,
    }
    output.print_fields({**heading, **options, **standing, **_use(job, tasks)})


def _use(job: views.Job, tasks: list[views.Task]) -> dict[str, str | None]:
    """Used beside asked. Of several tasks: the mean of their loads, and the highest of their peaks."""
    used = [task.used for task in tasks if task.used]
    cpu_s = [each.cpu_s for each in used if each.cpu_s is not None]
    cpus = [float(mean) for task in tasks if (mean := output.cpus_used(task))]
    mem_mb = max((each.peak_mem_mb for each in used if each.peak_mem_mb), default=None)
    loads = [each.gpu_utilisation for each in used if each.gpu_utilisation is not None]
    gpu_mem_mb = max((each.peak_gpu_mem_mb for each in used if each.peak_gpu_mem_mb is not None), default=None)
    asked_cpus = "a whole host" if job.exclusive else output.amount(job.cpus)
    asked_mem = f", of {output.size(job.mem_mb)} asked" if job.mem_mb else ""
    asked_gpu_mem = f", of {output.size(job.gpu_mem_mb)} asked" if job.gpu_mem_mb else ""
    return {
        "Measured": f"{len(used):,} of {sum(job.counts.values()):,} tasks" if used and len(tasks) > 1 else None,
        "CPU time": format_duration(sum(cpu_s)) if cpu_s else None,
        "CPUs used": f"{sum(cpus) / len(cpus):.2f} on average, of {asked_cpus} asked" if cpus else None,
        "Memory used": f"{output.size(mem_mb)} at most{asked_mem}" if mem_mb else None,
        "GPU load": f"{output.load(sum(loads) / len(loads))} on average" if loads else None,
        "GPU memory used": None if gpu_mem_mb is None else f"{output.size(gpu_mem_mb)} at most{asked_gpu_mem}",
    }


def _shown(option: JobOption, job: views.Job) -> str:
    return str(output.when(value)) if isinstance(value := option.value(job), datetime) else option.text(job)


def why(context: typer.Context, job: Job, as_json: Json = False) -> None:
    """Say why a job is not running."""
    answer = connect(context).why(job_id(job))
    if as_json:
        output.print_json(answer)
        return
    print(plain(standing(answer.job, answer.state, answer.reason)))
    output.print_table([f"  {compress(obstacle.hosts)}", obstacle.reason] for obstacle in answer.obstacles)
    if answer.in_the_way:
        print("In the way:")
        output.print_table([f"  {each.user}", each.state, _work(each)] for each in answer.in_the_way)
    if answer.standing is not None:
        print(plain(_turn(answer.standing)))
    if answer.expected_start is not None:
        print(f"Expected start: {output.when(answer.expected_start)}")


def _work(work: views.InTheWay) -> str:
    named = [*(f"job {job}" for job in work.jobs), *(f"reservation {lease}" for lease in work.reservations)]
    return ", ".join(named) + (f" ({counted(work.leases, 'lease')} in all)" if work.leases > len(named) else "")


def _turn(standing: views.Standing) -> str:
    words = f"Role {standing.role} holds {output.percent(standing.share)} of the lab now"
    if standing.recent_share is not None:
        words += f", and has held {output.percent(standing.recent_share)} of late"
    if standing.roles_ahead:
        words += f". Roles that wait and have had less: {listed(standing.roles_ahead)}"
    if standing.overdue_at is not None:
        words += f". It counts as overdue from {output.when(standing.overdue_at)}"
    return words + "."


def logs(
    context: typer.Context,
    job: Annotated[str, typer.Argument(metavar="JOB[.INDEX]|SERVICE", autocompletion=complete_jobs)],
    follow: Follow = False,
    stderr: Annotated[bool, typer.Option("--stderr", help="Print its standard error instead.")] = False,
    attempt: Annotated[
        int | None, typer.Option("--attempt", metavar="N", min=1, help="An earlier attempt. Default: the latest.")
    ] = None,
    tail: Annotated[
        int | None, typer.Option("--tail", metavar="N", min=0, help="Only the last N lines of each task.")
    ] = None,
    host: Annotated[
        str | None,
        typer.Option("--host", metavar="HOST", help="Only a service's instances there.", autocompletion=complete_hosts),
    ] = None,
) -> None:
    """Print the output of a task, of all of a job's tasks, or of a service's instances.

    Examples:
      workbench logs 12 -f
      workbench logs 13.7 --stderr --tail 20
      workbench logs /lab/web --host gpu1
    """
    wanted = job.strip() if names_service(job) else target(job)
    client = connect(context)
    for piece in client.logs(
        wanted, follow=follow, stderr=stderr, attempt=attempt, host=host, tail=tail, note=output.note
    ):
        write_whole(sys.stdout.buffer, piece)


def events(
    context: typer.Context,
    follow: Follow = False,
    job: Annotated[
        str | None, typer.Option("--job", metavar="JOB", help="Only this job's.", autocompletion=complete_jobs)
    ] = None,
    limit: Annotated[int, typer.Option("--limit", "-n", metavar="N", min=1, help="How far to look back.")] = 100,
    as_json: Json = False,
) -> None:
    """List what has happened, oldest first.

    With -f, --json prints one object on each line.
    """
    found = connect(context).events(follow=follow, job=None if job is None else job_id(job), limit=limit)
    if as_json and not follow:
        output.print_json(list(found))
        return
    for event in found:
        if as_json:
            output.print_json(event, one_line=True)
        else:
            at, subject = event.at.astimezone(), event.task or event.job or "-"
            print(plain(f"{at:%Y-%m-%d %H:%M:%S}  {event.kind:<21} {subject:<7} {event.message}"))
        sys.stdout.flush()
