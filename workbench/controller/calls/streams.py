"""Find a running task, and open streams to its terminals and ports."""

from collections import Counter
from contextlib import ExitStack

import msgspec

from workbench.controller.access.caller import Caller
from workbench.controller.access.permissions import ANYONE, owner_of
from workbench.controller.calls.context import Controller
from workbench.controller.calls.registry import handles
from workbench.controller.change_feed import deadline_in
from workbench.controller.dispatch.launch_spec import attempt_key
from workbench.model.errors import InputError, Refused, Unavailable
from workbench.model.job import ENDED, Job, Task
from workbench.protocol import calls
from workbench.protocol.streams import STREAMS_PER_USER, Place
from workbench.runner.frames import Message

_CONNECTING_S = 15


@handles(calls.Locate, owner_of("job", "target"))
async def locate(controller: Controller, caller: Caller, call: calls.Locate) -> Place:
    deadline = deadline_in(call.wait_s)
    while True:
        place = _place(controller, *_find(controller, call.target))
        if place.obstacle != call.while_obstacle or not await controller.engine.change_feed.wait(deadline):
            return place


@handles(calls.OpenTerminal, owner_of("job", "target"))
async def open_terminal(controller: Controller, caller: Caller, call: calls.OpenTerminal) -> Place:
    job, task = _find(controller, call.target)
    if call.session is None and (call.entry or not job.request.terminal):
        raise Refused(f"Job {job.id} is not a shell.")
    return await _open(
        controller, caller, job, task, {"session": call.session, "entry": msgspec.to_builtins(call.entry)}
    )


@handles(calls.OpenPort, owner_of("job", "target"))
async def open_port(controller: Controller, caller: Caller, call: calls.OpenPort) -> Place:
    job, task = _find(controller, call.target)
    port, lease = call.port, controller.engine.state.ledger.leases.get(task.lease or 0)
    if job.request.instance and lease and lease.ports:  # An app's number stands for the port that was given for it.
        given = dict(zip((each.number for each in job.request.instance.ports), lease.ports, strict=False))
        port = given.get(port, port) if port else lease.ports[0]
    elif not port and not job.request.instance and not job.request.has_own_port:
        raise InputError(f"Job {job.id} has no `--port auto`. Name the port, as in `workbench forward {job.id} 8888`.")
    return await _open(controller, caller, job, task, {"port": port, "probe": call.probe})


@handles(calls.HostAccounts, ANYONE)
async def host_accounts(controller: Controller, caller: Caller, call: calls.HostAccounts) -> list[str]:
    await controller.links.first_contact(_CONNECTING_S)
    state = controller.engine.state
    hosts = [name for name, host in state.hosts.items() if not host.config.delegated]
    accounts = Counter(_account(controller, host, state.cluster.account_of(caller.user)) for host in hosts)
    return [account for account, _ in accounts.most_common() if account]


def _account(controller: Controller, host: str, account: str | None) -> str | None:
    if controller.links.member(host, account):
        return account
    return controller.links.own[host].facts().get("account") if controller.links.is_up(host) else None


def _find(controller: Controller, target: str) -> tuple[Job, Task]:
    """A gang's id stands for its first rank."""
    job, index = controller.records.target(target)
    job, task = controller.records.single_task(f"{job.id}.0" if index is None and job.shape.nodes > 1 else target)
    if job.shape.delegated:
        raise Refused(
            f"Job {job.id} is in the Slurm partition {job.shape.partition}, whose nodes Workbench has no link to. "
            "Use Slurm's own `srun --jobid` or `ssh -L` from its login node."
        )
    return job, task


def _place(controller: Controller, job: Job, task: Task) -> Place:
    place = Place(job=job.id, task=task.id, state=task.state, host=task.host if task.hosts else None)
    subject = f"Task {task.id}" if job.has_separate_tasks else f"Job {job.id}"
    if task.state in ENDED:
        place.obstacle, place.problem = "ended", f"{subject} has ended ({task.state.replace('_', ' ')})"
    elif task.state != "running":
        state = "held" if job.held and task.state == "waiting" else task.state
        place.obstacle, place.problem = "not_running", f"{subject} is {state}"
    elif controller.engine.state.hosts[task.host].config.transport == "simulated":
        raise Refused(f"{subject} is on {task.host}, and a simulated host runs nothing.")
    else:
        place.account = _account(controller, task.host, job.account)
    return place


async def _open(controller: Controller, caller: Caller, job: Job, task: Task, to: Message) -> Place:
    place = _place(controller, job, task)
    if place.obstacle:
        return place
    stream = controller.links.to(task.host, job.account).new_stream()
    if controller.streams[caller.user] >= STREAMS_PER_USER:
        raise Unavailable(f"You have {STREAMS_PER_USER} shells and forwarded connections open. Close some.")
    with ExitStack() as ending:
        controller.streams[caller.user] += 1
        ending.callback(controller.streams.subtract, [caller.user])
        ending.callback(stream.close)
        answer = await stream.open(attempt_key(job, task), to)
        place.port = answer["port"]
        if "obstacle" in answer:
            place.obstacle, place.problem = answer["obstacle"], f"In job {job.id} on {task.host}, {answer['problem']}"
        elif not to.get("probe"):
            caller.stream = stream, ending.pop_all()
    return place
