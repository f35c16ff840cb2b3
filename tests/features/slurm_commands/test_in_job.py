"""The commands inside a batch job, on hosts that have nothing installed and share no disk."""

import pytest

from tests.lab import until


def batch(lab, text, **options):
    (lab.project / "job.sh").write_text(f"#!/bin/bash\n{text}\n")
    return lab.client.sbatch("job.sh", **options)


@pytest.mark.slow
def test_every_rank_finds_the_commands_and_can_dial_the_listed_hosts(common_lab):
    lab = common_lab
    lines = [
        'hosts=$(scontrol show hostnames "$SLURM_JOB_NODELIST"); getent ahosts $hosts > /dev/null &&',
        "echo $hosts | wc -w",
        'srun -N1 -w "${hosts##*[[:space:]]}" sh -c \'echo $WORKBENCH_RANK; squeue -h -j $SLURM_JOB_ID -o "%T %D"\'',
        "env -u SLURM_JOB_CPUS_PER_NODE -u SLURM_CPUS_ON_NODE srun -N1 -c2 echo recalled",
        "sacct -j $SLURM_JOB_ID -nXPo JobName,State",
        "sinfo -hn $SLURM_JOB_NODELIST -o %N",
    ]
    job = lab.wait(batch(lab, "\n".join(lines), nodes=2, cpus_per_task=2))
    assert (job.state, lab.log(f"{job.id}.0")) == ("succeeded", "2\n1\nRUNNING 2\nrecalled\njob.sh|RUNNING\nn[1-2]\n")


def test_a_script_that_requeues_itself_and_exits_runs_again_with_its_files(common_lab):
    lab = common_lab
    text = 'mkdir -p out; echo run >> out/count; [ -n "$SLURM_RESTART_COUNT" ] && exec cat out/count\n'
    text += 'trap "" TERM; scontrol requeue $SLURM_JOB_ID'
    job = lab.wait(batch(lab, text, array="4-5", time=5))
    assert (job.counts, [task.attempt for task in lab.client.tasks(job.id)]) == ({"succeeded": 2}, [2, 2])
    assert lab.log(f"{job.id}.4") == lab.log(f"{job.id}.5") == "run\nrun\n"


@pytest.mark.slow
def test_the_files_of_a_requeued_script_follow_it_to_another_host(common_lab):
    lab = common_lab
    job = batch(lab, f'echo $WORKBENCH_HOST >> hosts; cat hosts; [ -n "$SLURM_RESTART_COUNT" ] || {lab.gate()}')
    lab.until_state(job, "running")
    lab.client.drain(first := until(lambda: lab.log(job.id).strip()))
    assert lab.wb("scontrol", "requeue", job.id).status == 0
    assert lab.wait(job).state == "succeeded"
    assert lab.log(job.id).split() == [first, *{"n1", "n2"} - {first}]


@pytest.mark.slow
def test_a_gang_is_requeued_and_held_and_one_that_forbids_it_is_not(common_lab):
    lab = common_lab
    first = "srun sh -c 'echo $SLURM_PROCID > own$SLURM_PROCID; echo old > saved'; echo new > saved"
    again = "srun -l sh -c 'echo $(cat saved own$SLURM_PROCID)' | sort; exit"
    lines = [f'[ -z "$SLURM_RESTART_COUNT" ] || {{ {again}; }}', first, "scontrol requeuehold $SLURM_JOB_ID; sleep 60"]
    job = batch(lab, "\n".join(lines), nodes=2)
    lab.until_state(job, "held")
    lab.client.release(job.id)
    assert (lab.wait(job).counts, lab.log(f"{job.id}.0")) == ({"succeeded": 2}, "0: new 0\n1: new 1\n")
    job = lab.wait(batch(lab, "scontrol requeue $SLURM_JOB_ID", no_requeue=True))
    assert (job.exit_code, lab.log(job.id)) == (1, f"Requested operation is presently disabled for job {job.id}\n")


@pytest.mark.slow
def test_a_script_submits_its_successor_once_though_the_controller_is_away(make_lab):
    lab = make_lab(ssh=True)
    (lab.project / "data").write_text("staged\n")
    last = '[ "$1" = last ] && { cat data; echo $KEPT; exit 3; }'
    batch(lab, f"{last}\n{lab.gate()}; KEPT=yes sbatch -W --parsable $SLURM_SUBMIT_DIR/job.sh last; echo $?")
    lab.until_state(1, "running")
    lab.kill_controller()
    lab.open_gate()
    assert lab.wait(1).state == "succeeded"
    assert [job.exit_code for job in lab.client.jobs()] == [0, 3]
    assert lab.log(1).endswith("2\n3\n") and "without the files made since" in lab.log(1)
    assert (lab.project / "slurm-2.out").read_text() == "staged\nyes\n"


@pytest.mark.slow
def test_a_successor_gets_the_data_and_the_earlier_files_that_its_parent_had(common_lab):
    lab, source = common_lab, common_lab.client.submit("echo made > model").id
    (lab.project / "rows").write_text("data\n")
    (lab.project / "job.sh").write_text(
        '#!/bin/sh\n#SBATCH -t 5\n[ "$1" ] && exec cat model rows\nsbatch -W job.sh 1\n'
    )
    parent = lab.wait(lab.client.submit(file="job.sh", from_=f"{source}:model", data="rows"))
    assert (parent.state, lab.log(parent.id + 1)) == ("succeeded", "made\ndata\n")
    assert lab.client.show(parent.id + 1).options["data"] == parent.options["data"]


def test_the_tasks_of_arrays_have_small_ids_of_their_own_that_the_commands_take(common_lab):
    lab = common_lab
    text = "echo $SLURM_JOB_ID $(squeue -h -j $SLURM_JOB_ID -o %i | grep _$SLURM_ARRAY_TASK_ID$)"
    jobs = [lab.wait(batch(lab, text, array="3,900000")) for _ in range(2)]
    seen = {f"{job.id}_{index}": lab.log(f"{job.id}.{index}").split() for job in jobs for index in (3, 900000)}
    assert all(listed == name and int(number) < 2**26 for name, (number, listed) in seen.items())
    assert len({number[-4:] for number, _ in seen.values()}) == 4


@pytest.mark.slow
def test_signals_reach_the_steps_or_the_script_and_cancel_nothing(common_lab):
    lab = common_lab
    step = "trap 'echo step' USR1; trap 'exit 0' USR2; echo ready; while :; do sleep 0.05; done 2> /dev/null"
    job = batch(lab, f'trap "echo script" USR1; srun sh -c "{step}" & until wait $!; do :; done')
    for words, expected in (
        ([], "ready\n"),
        (["-s", "USR1"], "ready\nstep\n"),
        (["-b", "-s10"], "ready\nstep\nscript\n"),
    ):
        assert not words or lab.wb("scancel", job.id, *words).status == 0
        until(lambda: lab.client.show(job.id).state == "running" and lab.log(job.id) == expected)  # noqa: B023
    lab.wb("scancel", "--signal=SIGUSR2", job.id)
    assert lab.wait(job).state == "succeeded"


@pytest.mark.parametrize(
    ("start", "expected"), [("#!/bin/bash -l", "exec"), ("#!/bin/bash", "exec"), ("#!/bin/bash\nPATH=/bin", "function")]
)
def test_the_commands_outlast_a_new_path_and_srun_in_the_background_is_itself(common_lab, start, expected):
    (common_lab.project / "job.sh").write_text(
        f"{start}\nsinfo -ho %V; [ $(type -t srun) = file ] && echo exec || echo function"
    )
    assert common_lab.log(common_lab.client.sbatch("job.sh", wait=True).id) == f"lab\n{expected}\n"
