"""Damaged arguments and fields end a command with Slurm's kind of error, and touch no job that was not named."""

import random
import shlex

import pytest

from tests.features.slurm_commands.test_outside import ask
from tests.unit.formats.test_fuzzing import ROUNDS, mutated
from workbench import InputError
from workbench.model.request import JobRequest
from workbench.protocol import calls
from workbench.slurm_commands.rows import read_ids

LINES = (
    "squeue -j {0},{0}_[1-3:2] -o '%.18i %9P %#j %% %R' -S P,-t -t pd,r -w n[1-2] -u 0",
    "squeue -r -O JobID:.12x,Name:,tres -p all --name=a",
    "sacct -X -j {0}_1.batch -o JobID%-20,Elapsed,ReqMem --units=G -S 2020-01-31T14:00 -E now+1hour -s pd",
    "sacct -P --delimiter=: -S 01/31/20-4:30pm -N n1 --array",
    "sinfo -N -o '%.5a %#N %10G' -S +P,-m -t idle -n n[1-2]",
    "scontrol show job {0}_2",
    "scontrol show hostlistsorted a[1-3],b01",
    "scontrol show node n1",
    "scontrol update JobId={0} TimeLimit=1-2:30 Nice=5 MinMemoryNode=1G StartTime=now+1hour Features=a|b Dep=afterok:1",
    "sacctmgr -n list assoc where user=ada format=Account%20,QOS",
    "scancel -s USR1 -t R -w n1 {0}_[1-2]",
)


@pytest.mark.slow
def test_damaged_arguments_give_an_answer_or_an_error(make_lab):
    lab, rng, statuses = make_lab(), random.Random(0), set()
    job = lab.client.sbatch(wrap="true", array="0-4", hold=True).id
    for _ in range(ROUNDS):
        name, *words = shlex.split(rng.choice(LINES).format(job))
        at = rng.randrange(len(words))
        words[at] = mutated(words[at] or "x", rng).replace("\0", "")
        if not any(word.startswith(("-i", "--i")) for word in words):  # It would go on for ever.
            status, text = ask(lab, name, *words)
            assert "Unexpected" not in text and "Bad argument" not in text, (name, words)
            statuses.add(bool(status))
    assert statuses == {False, True}


@pytest.mark.parametrize("word", ["", "{}_[3-1]", "{}_[,]", "{}_[1-2-3]", "{}_[1234567890123]"])
def test_an_id_that_names_nothing_cancels_nothing(common_lab, word):
    job = common_lab.client.sbatch(wrap="true", array="0-4", hold=True, job_name="spared").id
    status, text = ask(common_lab, "scancel", "--name=spared", word.format(job))
    assert status == 1 and "Invalid job id" in text
    assert common_lab.client.show(job).counts == {"held": 5}
    common_lab.client.cancel(job)


def test_lists_of_ids_and_fields_have_a_limit(common_lab):
    assert len(read_ids(",".join(map(str, range(100_000))))) == 100_000
    assert read_ids("1_[0-100000]") is None
    assert "The most is 200" in ask(common_lab, "squeue", "-o", "%9999i" * 201)[1]


@pytest.mark.parametrize(
    "fields", [{"mail_type": "x"}, {"num_tasks": "x"}, {"tres_per_node": 1}, {"tres_per_job": "gpu:"}]
)
def test_no_client_stores_fields_that_would_break_everybodys_list(common_lab, fields):
    client = common_lab.client
    with pytest.raises(InputError):
        client._call(calls.Submit(JobRequest(command="true", hold=True, slurm=fields), "f" * 32))
    job = client.submit("true", hold=True).id
    with pytest.raises(InputError):
        client._call(calls.Modify([str(job)], {"slurm": fields}))
    client.cancel(job)


def test_no_change_makes_a_job_part_of_another(common_lab):
    client = common_lab.client
    other, job = (client.submit("true", hold=True).id for _ in range(2))
    place = {"array_first": 1, "array_job": other, "array_index": 0, "array_text": "0-1"}
    client._call(calls.Modify([str(job)], {"slurm": place}))
    assert ask(common_lab, "squeue", "-ho", "%i", "-j", job) == (0, f"{job}\n")
    client.cancel(other, job)


@pytest.mark.slow
def test_a_jobs_command_stops_before_it_fills_the_controller(common_lab):
    client = common_lab.client
    small, large = (client.sbatch(wrap="true", array=array, hold=True).id for array in ("0-99", "0-100000"))
    script = f"squeue -rj {small} -o {'%9999i' * 200}; squeue -rj {large}"
    common_lab.wait(client.sbatch(wrap=script, output=str(common_lab.scratch / "limits.out")))
    said = (common_lab.scratch / "limits.out").read_text()
    assert "more than 8 MiB of output" in said and "100,000 waiting tasks at most" in said
    client.cancel(small, large)
