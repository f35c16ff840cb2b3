"""`scontrol show`. A record is lines of `Key=value`, and holds those of Slurm's keys that mean something here."""

import time
from collections.abc import Sequence

from workbench.formats.slurm.passed_on import MAIL_BITS
from workbench.formats.text.sanitize import plain
from workbench.protocol.slurm import SlurmPartition
from workbench.runner.batch import host_lists
from workbench.slurm_commands import rows, spelling, squeue
from workbench.slurm_commands.invocation import VERSION, Failure, Invocation, Options
from workbench.slurm_commands.rows import Row
from workbench.slurm_commands.sinfo import Node, nodes_of
from workbench.slurm_commands.spelling import instant, span

_ENTITIES = ("jobs", "jobid", "nodes", "nodename", "partitions", "partitionname", "configuration")


def show(run: Invocation, options: Options, words: Sequence[str]) -> int:
    if not words:
        raise Failure("too few arguments for keyword:show")
    if answer := host_lists.scontrol_show(list(words), run.env.get("SLURM_JOB_NODELIST", "")):
        run.out.write(answer.out)
        raise Failure(*answer.err.splitlines(), status=answer.status)
    written, _, name = words[0].partition("=")
    entity = next((each for each in _ENTITIES if each.startswith(written.lower())), "")
    name = name or ",".join(words[1:])
    if not entity:
        raise Failure(f"invalid entity:{written} for keyword:show")
    if entity == "configuration":
        run.print(f"Configuration data as of {instant(time.time())}")
        run.print(*(f"{key:23} = {value}" for key, value in _configuration(run).items()))
        return 0
    records = {"j": _jobs, "n": _nodes, "p": _partitions}[entity[0]](run, name)
    for record in records:
        lines = list(map(plain, filter(None, record)))
        run.print(" ".join(lines) if "oneliner" in options else "\n   ".join(lines) + "\n")
    if not records:
        run.print(f"No {entity.removesuffix('id').rstrip('s')}s in the system")
    return 0


def _jobs(run: Invocation, name: str) -> list[list[str]]:
    ids = rows.read_ids(name)
    found = [] if ids is None else rows.fetch(run, ids, 0 if ids else time.time() - rows.MIN_JOB_AGE_S).rows
    if name and not found:
        raise Failure("slurm_load_jobs error: Invalid job id specified")
    return [_job(row) for row in sorted(found, key=lambda row: (row.job.id, not row.part.ranges))]


def _job(row: Row) -> list[str]:
    job, part = row.job, row.part
    uid, group, gid = spelling.account_ids(job.user)
    array = f"ArrayJobId={job.id} ArrayTaskId={row.array_index} " + f"ArrayTaskThrottle={job.throttle} " * bool(
        job.throttle
    )
    memory = f"MinMemory{'CPU' if 'min_mem_per_cpu' in job.slurm else 'Node'}={spelling.size(row.stated_mem_mb)}"
    mail = ",".join(name.upper() for name, bit in MAIL_BITS.items() if int(row.field("mail_type", "0")) & bit)
    gres = {"Job": "tres_per_job", "Node": "tres_per_node", "Socket": "tres_per_socket", "Task": "tres_per_task"}
    files = {"StdErr": row.output_file("std_err"), "StdIn": row.field("std_in", "/dev/null")}
    return [
        f"JobId={part.id} {array * job.is_array}JobName={job.name}",
        f"UserId={job.user}({uid}) GroupId={group}({gid}) MCS_label={row.field('mcs_label', 'N/A')}",
        f"Priority={squeue.priority(row)} Nice={job.nice} Account={job.role} QOS={row.field('qos', 'normal')}",
        f"JobState={row.state} Reason={row.reason} Dependency={squeue.dependency(row)}",
        f"Requeue={job.requeue:d} Restarts={part.restarts} BatchFlag={job.is_batch:d} Reboot=0 "
        f"ExitCode={row.exit[0]}:{row.exit[1]}",
        f"RunTime={span(row.elapsed_s)} TimeLimit={span(row.limit_s)} TimeMin=N/A",
        f"SubmitTime={instant(job.submitted_at)} EligibleTime={instant(row.eligible, 'Unknown')}",
        f"StartTime={instant(row.start, 'Unknown')} EndTime={instant(row.end, 'Unknown')} "
        f"Deadline={instant(job.deadline)}",
        f"Partition={job.partition} AllocNode:Sid={row.field('submit_host')}:0",
        f"ReqNodeList={spelling.host_list(job.hosts) or '(null)'} "
        f"ExcNodeList={spelling.host_list(job.exclude) or '(null)'}",
        f"NodeList={row.nodelist}",
        f"BatchHost={part.hosts[0]}" if part.hosts else "",
        f"NumNodes={job.nodes} NumCPUs={row.cpus} NumTasks={row.tasks} CPUs/Task={row.field('cpus_per_task', '1')}",
        f"TRES={row.tres(squeue.TRES)}",
        f"MinCPUsNode={squeue.min_cpus(row)} {memory} "
        f"MinTmpDiskNode={spelling.size(int(row.field('pn_min_tmp_disk', '0')))}",
        f"Features={job.features or '(null)'}",
        f"Reservation={job.within}" if job.within else "",
        f"OverSubscribe={'NO' if job.exclusive else 'OK'} Contiguous={row.field('contiguous', '0')} "
        f"Licenses={row.field('licenses')} Network={row.field('network')}",
        f"Command={job.command or '(null)'}",
        f"WorkDir={job.workdir or '(null)'}",
        f"Comment={job.comment}" if job.comment else "",
        *(f"{key}={path}" for key, path in (files | {"StdOut": row.output_file("std_out")}).items() if job.is_batch),
        *(f"TresPer{key}={row.gres(name)}" for key, name in gres.items() if row.gres(name) != "N/A"),
        f"MailUser={row.field('mail_user', job.user)} MailType={mail}" if mail else "",
    ]


def _nodes(run: Invocation, name: str) -> list[list[str]]:
    nodes = {node.host.name: node for node in nodes_of(run)}
    names = list(run.hosts(Options(nodelist=name)))
    if unknown := [each for each in names if each not in nodes]:
        run.print(f"Node {unknown[0]} not found")
        raise Failure
    return [_node(node) for each, node in nodes.items() if each in names or not names]


def _tres(cpus: float, mem_mb: int, gpus: float, **more: int) -> str:
    amounts = {"cpu": cpus, "mem": mem_mb and spelling.size(mem_mb), **more, "gres/gpu": gpus}
    return ",".join(f"{name}={amount}" for name, amount in amounts.items() if amount)


def _node(node: Node) -> list[str]:
    host, taken = node.host, node.taken
    states = {"draining": "MIXED+DRAIN", "drained": "IDLE+DRAIN", "down*": "DOWN+NOT_RESPONDING", "unknown*": "UNKNOWN"}
    return [
        f"NodeName={host.name} Arch={host.attributes.get('arch', '(null)')} CoresPerSocket={node.cpus}",
        f"CPUAlloc={taken.cpus} CPUEfctv={node.cpus} CPUTot={node.cpus} CPULoad={node.load}",
        f"AvailableFeatures={node.features}",
        f"ActiveFeatures={node.features}",
        f"Gres={node.gres(host.gpus)}",
        f"NodeAddr={host.name} NodeHostName={host.name} Version={VERSION}",
        f"RealMemory={host.mem_mb or 0} AllocMem={taken.mem_mb} FreeMem={node.free_mem_mb} Sockets=1 Boards=1",
        f"State={states.get(node.state, node.state.upper())} ThreadsPerCore=1 TmpDisk=0 Weight=1",
        f"Partitions={','.join(node.partitions)}",
        f"CfgTRES={_tres(node.cpus, host.mem_mb or 0, host.gpus or 0, billing=node.cpus)}",
        f"AllocTRES={_tres(taken.cpus, taken.mem_mb, taken.gpus)}",
        f"Reason={host.reason}" if host.reason else "",
    ]


def _partitions(run: Invocation, name: str) -> list[list[str]]:
    found, nodes = [each for each in run.site.partitions if name in ("", each.name)], nodes_of(run)
    if not found:
        run.print(f"Partition {name} not found")
        raise Failure
    return [_partition(each, [node for node in nodes if each.name in node.partitions]) for each in found]


def _partition(partition: SlurmPartition, nodes: list[Node]) -> list[str]:
    cpus, mem_mb = sum(node.cpus for node in nodes), sum(node.host.mem_mb or 0 for node in nodes)
    memory = f"DefMemPerCPU={partition.mem_per_cpu_mb}" if partition.mem_per_cpu_mb else "DefMemPerNode=UNLIMITED"
    return [
        f"PartitionName={partition.name}",
        "AllowGroups=ALL AllowAccounts=ALL AllowQos=ALL",
        f"AllocNodes=ALL Default={'YES' if partition.default else 'NO'} QoS={partition.qos or 'N/A'}",
        f"DefaultTime={span(partition.default_time_s, 'NONE')} Hidden=NO",
        f"MaxNodes=UNLIMITED MaxTime={span(partition.max_time_s)} MinNodes=0 MaxCPUsPerNode=UNLIMITED",
        f"Nodes={spelling.host_list(node.host.name for node in nodes) or '(null)'}",
        f"State=UP TotalCPUs={cpus} TotalNodes={len(nodes)}",
        f"{memory} MaxMemPerNode=UNLIMITED",
        f"TRES={_tres(cpus, mem_mb, sum(node.host.gpus or 0 for node in nodes), node=len(nodes), billing=cpus)}",
    ]


def _configuration(run: Invocation) -> dict[str, object]:
    site = run.site
    return {
        "AccountingStorageType": "accounting_storage/workbench",
        "ClusterName": site.name,
        "GresTypes": "gpu",
        "KillWait": f"{site.shutdown_time_s} sec",
        "MaxArraySize": site.most_tasks,
        "MinJobAge": f"{rows.MIN_JOB_AGE_S} sec",
        "MpiDefault": "pmi2",
        "SelectType": "select/cons_tres",
        "SlurmctldHost[0]": site.controller_host,
        "SLURM_VERSION": VERSION,
    }
