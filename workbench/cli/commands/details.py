"""The commands that look closely at one job, or at what has happened."""

import sys
from typing import Annotated

import typer

from workbench.cli import output
from workbench.cli.options import Follow, Job, Json, complete_hosts, complete_jobs, connect, job_id, target
from workbench.client.output.exit_status import standing
from workbench.client.output.job_logs import last_words
from workbench.client.output.service_logs import names_service
from workbench.client.output.streams import write_whole
from workbench.formats.text.hostnames import compress
from workbench.formats.text.sanitize import plain
from workbench.formats.text.units import format_bytes, format_duration
from workbench.protocol import views


def show(context: typer.Context, job: Job, as_json: Json = False) -> None:
    """Show all about a job."""
    wanted = job_id(job)
    client = connect(context)
    found = client.show(wanted)
    if as_json:
        output.print_json(found)
    else:
        print_job(found, client.tasks(wanted, all=True) if sum(found.counts.values()) == 1 else [])
        if lines := last_words(client, found):
            print("", *map(plain, lines), sep="\n")


def print_job(job: views.Job, tasks: list[views.Task]) -> None:
    output.print_fields(
        {
            "Job": job.id,
            "Name": job.name,
            "State": job.id and job.state,
            "Reason": job.reason,
            "Exit code": job.exit_code,
            "Command": output.command_line(job),
            "User": job.user,
            "Role": job.role,
            "Partition": job.partition,
            "Array": job.array,
            "Tasks": output.counts(job.counts) if job.array or job.nodes > 1 else None,
            "CPUs": "a whole host" if job.exclusive else output.amount(job.cpus),
            "Memory": output.size(job.mem_mb),
            "GPUs": output.amount(job.gpus or None),
            "GPU memory": output.size(job.gpu_mem_mb),
            "Nodes": f"{job.nodes}{', packed' * job.pack}" if job.nodes > 1 else None,
            "Time limit": format_duration(job.time_s) if job.time_s else "none",
            "Preempt": job.preempt,
            "Lease": job.lease and f"{job.lease} ({job.lease_kind})",
            "In reservation": job.within,
            "Start at": output.when(job.at),
            "Deadline": output.when(job.deadline),
            "Expected start": output.when(job.expected_start),
            "May use": compress(job.hosts),
            "May not use": compress(job.exclude),
            "Constraints": " ".join(job.constraints),
            "Begin": output.when(job.begin),
            "After": ", ".join(map(str, job.after)),
            "Retries": job.retries or None,
            "Nice": job.nice or None,
            "Priority": job.priority,
            "Comment": job.comment,
            "Slurm fields": " ".join(f"{name}={value}" for name, value in sorted(job.slurm.items())),
            "Environment": " ".join(["yours"] * job.export + [f"{name}={value}" for name, value in job.env.items()]),
            "Secrets": " ".join(job.secret),
            "Setup": job.setup,
            "Starts in": job.starts_in,
            "Staged": f"{', '.join(job.stage)} ({format_bytes(job.stage_bytes)})" if job.stage else None,
            "Collect": ", ".join(job.collect),
            "Submitted": job.id and output.when(job.submitted_at),
            "Started": output.when(job.started_at),
            "Ended": output.when(job.ended_at),
            "Elapsed": output.elapsed(job.started_at, job.ended_at),
            "Host": compress(task.host for task in tasks if task.host),
            "Folder": tasks[0].workdir if tasks else None,
        }
    )


def why(context: typer.Context, job: Job, as_json: Json = False) -> None:
    """Say why a job is not running."""
    answer = connect(context).why(job_id(job))
    if as_json:
        output.print_json(answer)
        return
    print(plain(standing(answer.job, answer.state, answer.reason)))
    output.print_table([f"  {compress(obstacle.hosts)}", obstacle.reason] for obstacle in answer.obstacles)
    if answer.expected_start is not None:
        print(f"Expected start: {output.when(answer.expected_start)}")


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
            print(plain(f"{at:%Y-%m-%d %H:%M:%S}  {event.kind:<17} {subject:<7} {event.message}"))
        sys.stdout.flush()
