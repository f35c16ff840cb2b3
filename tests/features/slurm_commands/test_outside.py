"""The commands on the submitter's machine. test_differences.py compares their text with Slurm's."""

import io
import os
import pty
import select

import pytest

from tests.lab import until
from workbench import Refused
from workbench.slurm_commands.commands import execute
from workbench.slurm_commands.invocation import Invocation


def ask(lab, name, *words):
    out, err = io.StringIO(), io.StringIO()
    status = execute(Invocation(name, lab.client._call, {}, out, err), list(map(str, words)))
    return status, out.getvalue() + err.getvalue()


def test_an_array_is_listed_changed_and_cancelled_in_parts(common_lab):
    lab = common_lab
    job = lab.client.sbatch(
        wrap="true", array="0-999999%2", hold=True, job_name="a\x1b[2Jb", mail_type="END", mail_user="ada"
    ).id
    assert ask(lab, "scancel", f"{job}_[1-2]", f"{job}_9") == (0, "")
    assert ask(lab, "scontrol", "update", f"JobId={job}", "TimeLimit=1:30:00", "Comment=x y") == (0, "")
    assert ask(lab, "scontrol", "update", f"job={job}", "timelimit+=30") == (0, "")
    listed = f"{job}_[0,3-8,10-999999%2]|a\\x1b[2Jb|2:00:00|x y|(JobHeldUser)\n"
    assert ask(lab, "squeue", "-ho", "%i|%j|%l|%k|%R", "-j", job) == (0, listed)
    assert (
        ask(lab, "sacct", "-nPo", "jobid,state", "-j", f"{job}_2,{job}_3")[1] == f"{job}_2|CANCELLED\n{job}_3|PENDING\n"
    )
    assert "MailUser=ada MailType=END" in ask(lab, "scontrol", "show", "job", job)[1]
    assert ask(lab, "scancel", "--name=") == (1, "scancel: error: --name is empty\n")
    assert lab.client.show(job).state == "held"


def test_sacct_shows_what_was_measured_and_how_a_job_ended(common_lab):
    lab = common_lab
    work = "python3 -c 'import time; data = b\"x\" * (60 << 20); sum(range(3000000)); time.sleep(0.6)'"
    good, greedy = (lab.client.sbatch(wrap=work, mem=mem) for mem in ("500", "20"))
    lab.wait(good), lab.wait(greedy)
    job, step = (
        line.split("|") for line in ask(lab, "sacct", "-nPj", good.id, "-o", "JobID,MaxRSS,TotalCPU")[1].split()
    )
    assert (job[1], step[0]) == ("", f"{good.id}.batch") and 60 << 10 <= int(step[1].removesuffix("K")) < 200 << 10
    assert float(step[2].partition(":")[2]) > 0
    assert ask(lab, "sacct", "-XnPo", "state", "-j", greedy.id)[1] == "OUT_OF_MEMORY\n"


@pytest.mark.parametrize(
    ("words", "named"),
    [
        ("squeue --steps", "'--steps'"),
        ("squeue -O burstbuffer", "burstbuffer"),
        ("sacct -o ConsumedEnergy", '"ConsumedEnergy"'),
        ("sacct -nu ada -o Account%256 | tail -1", "invalid option -- '1'"),
        ("sinfo -M elsewhere", "'elsewhere'"),
        ("scancel 1.0", "1.0"),
        ("scontrol reboot n1", "reboot"),
        ("scontrol update JobId=1 Switches=2", "switches=2"),
        ("sacctmgr add user ada", "add"),
    ],
)
def test_what_is_lacking_is_refused_by_name(common_lab, words, named):
    status, text = ask(common_lab, *words.split())
    assert status == 1 and named in text


def test_a_cluster_without_partitions_has_one_that_clients_can_name(common_lab):
    assert ask(common_lab, "sinfo", "-ho", "%P %N %t") == (0, "all* n[1-2] idle\n")
    assert common_lab.client.sbatch(wrap="true", partition="all", dry_run=True).partition is None


@pytest.mark.slow
def test_long_lists_come_in_pages(make_lab):
    lab = make_lab({"n1": {"transport": "simulated", "cpus": 2000}})
    array = lab.client.submit(["sleep", "0"], array="1-2600")
    lab.wait(array)
    last = lab.client.submit(["true"], hold=True)
    ids = ask(lab, "sacct", "-XnPo", "jobid")[1].split()
    assert ids == [*(f"{array.id}_{index}" for index in range(1, 2601)), str(last.id)]


@pytest.mark.slow
def test_the_programs_replace_only_their_own_and_keep_to_their_cluster(make_lab, make_shell):
    lab = make_lab()
    shell, folder = make_shell(lab), lab.project / "my bin"
    for _ in range(2):
        assert lab.wb("-c", lab.cluster_file, "slurm-commands", folder).status == 0
    assert shell.out("env -u WORKBENCH_CLUSTER 'my bin/sinfo' -ho %V") == "lab"
    refused = shell("sbatch -p nope --wrap true")
    assert (refused.status, refused.err.splitlines()[-1]) == (
        1,
        "sbatch: error: Batch job submission failed: Invalid partition name specified",
    )
    (folder / "srun").write_text("#!/bin/sh\necho real\n")
    (folder / "sacct").unlink()
    assert "already has srun" in lab.wb("slurm-commands", folder).err and not (folder / "sacct").exists()
    assert shell.out(f"PATH='{shell.bin}:{folder}:/usr/bin:/bin' WORKBENCH_REAL_SLURM=1 srun") == "real"


@pytest.mark.slow
def test_srun_and_salloc_make_jobs_and_enter_them(common_lab, make_shell):
    lab, shell = common_lab, make_shell(common_lab)
    (lab.project / "ranks.sh").write_text("echo $SLURM_PROCID $WORKBENCH_HOST $SLURM_JOB_NAME; exit $SLURM_PROCID\n")
    outcome = shell("srun -n 4 -l sh ranks.sh")
    assert (outcome.status, sorted(outcome.out.splitlines())) == (
        3,
        [f"{rank}: {rank} n{rank // 2 + 1} sh" for rank in range(4)],
    )
    assert shell.out("srun tr a-z A-Z", input="piped\n") == "PIPED"
    assert sorted(shell.out("salloc -N2 srun printenv WORKBENCH_HOST").split()) == ["n1", "n2"]
    assert not list(lab.project.glob("slurm-*"))
    job = shell("salloc --no-shell -N2").err.split()[-1]
    assert sorted(shell.out(f"srun --jobid {job} printenv SLURM_PROCID").split()) == ["0", "1"]
    assert shell.out(f"srun --jobid {job} --pty -w n2 printenv WORKBENCH_HOST") == "n2"
    assert shell("srun -I --exclusive true").status == 1
    shell.out(f"scancel {job}")
    assert "Invalid job id specified" in until(lambda: shell(f"srun --jobid {job} true").err)


@pytest.mark.slow
def test_a_pty_step_has_job_control_and_ends_with_its_client(common_lab):
    lab, (near, far), seen = common_lab, pty.openpty(), bytearray()
    client = lab.spawn("srun", "--pty", "bash", "--norc", stdin=far, stdout=far, stderr=far)
    os.close(far)

    def shows(text):
        if select.select([near], [], [], 0.1)[0]:
            seen.extend(os.read(near, 4096))
        return text in seen

    until(lambda: shows(b"bash-"))
    os.write(near, b"echo $((6 * 7))-$SLURM_PROCID; sleep 600\n")
    until(lambda: shows(b"42-0") and any(line.startswith("sleep 600") for line in lab.processes().values()))
    os.write(near, b"\x03")
    until(lambda: shows(b"^C"))
    os.write(near, b"echo $((7 * 7))-alive\n")
    until(lambda: shows(b"49-alive"))
    assert b"no job control" not in seen
    client.terminate()
    assert lab.wait(lab.client.jobs()[-1]).state == "cancelled"
    os.close(near)


@pytest.mark.slow
def test_an_array_of_gangs_runs_and_is_followed_as_one(common_lab, make_shell):
    lab, shell = common_lab, make_shell(common_lab)
    show = "srun printenv SLURM_ARRAY_TASK_ID SLURM_ARRAY_JOB_ID"
    array = int(shell.out(f"sbatch --parsable -H -a 2-8:2%1 -n 4 --wrap '{show}'"))
    follower = lab.client.sbatch(wrap=f"sacct -XnPj {array} -o jobid,state,nnodes", dependency=f"afterany:{array}")
    assert ask(lab, "scancel", f"{array}_8") == ask(lab, "scontrol", "release", array) == (0, "")
    lab.wait(follower)
    states = {2: "COMPLETED", 4: "COMPLETED", 6: "COMPLETED", 8: "CANCELLED"}
    assert lab.log(follower.id).split() == [f"{array}_{index}|{state}|2" for index, state in states.items()]
    assert sorted((lab.project / f"slurm-{array}_4.out").read_text().split()) == sorted(["4", str(array)] * 4)
    assert shell("sbatch -W -a 0-1 -N2 --wrap 'exit $((5 - 5 * SLURM_ARRAY_TASK_ID))'").status == 5


@pytest.mark.slow
def test_partitions_give_their_defaults_and_rare_headers_are_taken(make_lab):
    defaults = {"default": True, "default_mem_per_cpu": "300M", "default_qos": "low", "default_account": "vision"}
    lab = make_lab(
        {"n1": {"gpus": 2, "attributes": {"gpu_model": "Tesla V100, NVIDIA H100"}}}, partitions={"p": defaults}
    )
    wrap = "echo $SLURM_MEM_PER_CPU $SLURM_JOB_QOS $SLURM_JOB_ACCOUNT $SLURM_GPUS_ON_NODE"
    job = lab.client.sbatch(
        wrap=wrap, cpus_per_task=2, gres="gpu:v100:1,gpu:h100:1", dependency="afterany:99", wait=True
    )
    assert (lab.log(job.id), job.mem_mb) == ("300 low vision 2\n", 600)
    assert "any of that host's GPUs" in job.notes[0] and "no job 99" in job.notes[1]
    with pytest.raises(Refused, match="no job 99"):
        lab.client.sbatch(wrap="true", dependency="afterok:99")
    assert lab.client.sbatch(wrap="true", mem=100, account="own", dry_run=True).mem_mb == 100
    crowded = lab.client.sbatch(wrap="true", nodes=1, ntasks=2, ntasks_per_node=1, dry_run=True)
    assert (crowded.nodes, crowded.cpus) == (1, 2) and "passed over" in crowded.notes[0]


def test_scancel_of_the_pending_tasks_spares_the_one_that_runs(common_lab):
    lab = common_lab
    job = lab.until_state(lab.client.sbatch(wrap=lab.gate(), array="0-20%1", job_name="some"), "running")
    assert ask(lab, "scancel", "-t", "PD", "-n", "some") == (0, "")
    lab.open_gate()
    assert lab.wait(job).counts == {"succeeded": 1, "cancelled": 20}
