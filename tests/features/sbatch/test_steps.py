"""Steps and their GPUs, CPUs and MPI worlds. What Slurm 22.05 did with the same lines is what is expected."""

import os
import shutil
import subprocess
import sys

import pytest

from tests.lab import Lab, until
from workbench import Refused

SEES = "sh -c 'echo $SLURM_PROCID:$CUDA_VISIBLE_DEVICES' | sort | paste -s -d' '"
HELLO = r"""
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
int main(int argc, char **argv) {
    int rank, size, sum;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    if (argc > 1 && rank == size - 1) argv[1][0] == 'a' ? MPI_Abort(MPI_COMM_WORLD, 7) : exit(0);
    MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    printf("%d/%d=%d\n", rank, size, sum);
    return MPI_Finalize();
}
"""


@pytest.fixture(scope="module")
def two_hosts(tmp_path_factory):
    with Lab(tmp_path_factory.mktemp("lab"), {name: {"cpus": 4, "gpus": 2} for name in ("n1", "n2")}) as lab:
        yield lab.up()


@pytest.fixture
def lab(two_hosts, monkeypatch):
    monkeypatch.chdir(two_hosts.project)
    return two_hosts


def submit(lab, header, *lines):
    (lab.project / "job.sh").write_text("\n".join(["#!/bin/bash", f"#SBATCH -e err {header}", *lines, ""]))
    return lab.client.sbatch("job.sh")


def run(lab, header, *lines):
    job = lab.wait(submit(lab, header, *lines))
    return (lab.project / f"slurm-{job.id}.out").read_text().splitlines(), (lab.project / "err").read_text()


def test_each_task_sees_the_gpus_that_it_was_given(lab):
    expected = {
        "": "0:0,1 1:0,1",
        "--gpus-per-task=1": "0:0 1:1",
        "-n1 --gres=gpu:1": "0:0",
        "--gres=none": "0: 1:",
        "--gpu-bind=single:1": "0:0 1:1",
        "--gpu-bind=map_gpu:1,0": "0:1 1:0",
        "--gpu-bind=verbose,per_task:1": "0:0 1:1",
        "--ntasks-per-gpu=1": "0:0 1:1",
    }
    out, err = run(lab, "-n2 --gres=gpu:2", *(f"srun {each} {SEES}" for each in expected), "srun -G3 true; echo $?")
    assert out == [*expected.values(), "1"] and "it needs 3 GPUs" in err
    assert run(lab, "-N2 -n4 --gpus-per-task=1", f"srun {SEES}", f"srun -m cyclic {SEES}")[0] == [
        "0:0 1:1 2:0 3:1",
        "0:0 1:0 2:1 3:1",
    ]
    assert run(lab, "--ntasks-per-gpu=2 -G2", f"srun {SEES}")[0] == ["0:0 1:0 2:1 3:1"]


@pytest.mark.parametrize(
    ("header", "options", "second"),
    [
        ("-n2", "-n1", None),
        ("-n2", "-n1 --exact", "n1 "),
        ("-n2", "-n1 -c1", "n1 "),
        ("-n2", "--overlap", "n1 "),
        ("-n2 --gres=gpu:2", "-n1 --exact", None),
        ("-n2 --gres=gpu:2", "-n1 --exact -G1", "n1 1"),
        ("-N2", "-N1 -n1", "n2 "),
    ],
)
def test_a_step_waits_only_for_what_another_holds(lab, header, options, second):
    gate = f"gate{len(lab.client.jobs())}"
    job = submit(
        lab,
        header + " -w n1" * ("-N2" not in header),
        f'srun {options} sh -c "touch {lab.scratch}/up-{gate}; {lab.gate(gate)}" &',
        lab.gate(f"up-{gate}"),
        f"srun {options} sh -c 'echo $SLURMD_NODENAME \"$CUDA_VISIBLE_DEVICES\"' 2>&1; wait",
    )
    output = lab.project / f"slurm-{job.id}.out"
    first_line = until(lambda: output.exists() and output.read_text().splitlines())[0]
    lab.open_gate(gate)
    assert lab.wait(job).state == "succeeded"
    if second is None:
        assert "temporarily disabled" in first_line and output.read_text().splitlines()[-1].startswith("n1")
    else:
        assert first_line == second


def test_options_are_honoured_noted_or_refused(lab):
    (lab.project / "programs").write_text("1 echo one %t\n* echo 'the rest' %o\n")
    (lab.project / "before").write_text("#!/bin/sh\necho export X=a b; echo print hello\n")
    (lab.project / "before").chmod(0o755)
    out, err = run(
        lab,
        "-n2",
        'srun --jobid "$SLURM_JOB_ID" --cpu-bind=cores --mail-type=END -uK echo ok',
        "srun --multi-prog programs | sort",
        "srun -n1 --task-prolog=before --task-epilog=/bin/echo --epilog=echo printenv X SLURM_STEPID",
        "for bad in --jobid=9999 --container=x --frobnicate; do srun $bad echo ran; done",
        "srun -n1 srun -I true; echo $?",
    )
    assert out == ["ok", "ok", "one 1", "the rest 0", "hello", "a b", "2", "", "printenv X SLURM_STEPID", "1"]
    for text in ("--cpu-bind, --mail-type have no effect", "only in this job", "--container cannot", "nodes are busy"):
        assert text in err


def require(program):
    if not shutil.which(program):
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"{program} is missing")


@pytest.mark.slow
def test_mpich_gets_one_world_across_hosts_and_a_lost_rank_ends_it(lab):
    require("mpicc.mpich")
    subprocess.run(["mpicc.mpich", "-xc", "-", "-o", "hello"], input=HELLO, text=True, check=True)
    out, err = run(
        lab,
        "-N2 -n4",
        "export UCX_NET_DEVICES=lo",
        *(f"srun {each} ./hello | sort | paste -s -d' '" for each in ("", "-N1 -n2", "--mpi=pmi2 -m cyclic")),
        "srun ./hello abort > /dev/null; echo $?",
        "srun ./hello quit > /dev/null; echo $?",
        "srun sh -c '[ $SLURM_PROCID = 2 ] || exec ./hello'; echo $?",
    )
    world = "0/4=6 1/4=6 2/4=6 3/4=6"
    assert out[:4] == [world, "0/2=1 1/2=1", world, "7"] and "0" not in out[4:] and len(out) == 6, err
    assert "task 2 ended while" in err


@pytest.mark.slow
def test_open_mpi_fails_and_names_mpirun_unless_it_is_alone(lab):
    require("mpirun.openmpi")
    source = "int MPI_Init(void *, void *); int main() { return MPI_Init(0, 0); }"
    subprocess.run(["gcc", "-xc", "-", "-o", "linked", "-l:libmpi.so.40"], input=source, text=True, check=True)
    code = "import ctypes as c; m = c.CDLL('libmpi.so.40', c.RTLD_GLOBAL); m.MPI_Init(None, None); m.MPI_Finalize()"
    loads = f'{sys.executable} -c "{code}"'
    local = "export OMPI_MCA_ess_singleton_isolated=1 OMPI_MCA_btl=self OMPI_MCA_pml=ob1"
    lines = ["srun ./linked; echo $?", f"srun --mpi=pmix {loads}; echo $?", local, f"srun -n1 {loads}; echo $?"]
    out, err = run(lab, "-n2", *lines)
    assert (out, err.count("with mpirun in place of srun")) == (["1", "1", "0"], 2), err


def test_tasks_and_gpus_beyond_one_host_spread_and_a_range_takes_what_has_room(lab):
    def shape(**options):
        job = lab.client.sbatch(wrap="true", dry_run=True, **options)
        return job.nodes, job.cpus, job.gpus

    assert [shape(ntasks=4), shape(ntasks=7), shape(gpus=4)] == [(1, 4, 0), (2, 4, 0), (2, 1, 2)]
    assert [shape(nodes="1-5")[0], shape(nodes="1-5", hold=True)[0]] == [2, 1]
    assert run(lab, "-n 7", "srun printenv SLURMD_NODENAME | sort | uniq -c | xargs")[0] == ["4 n1 3 n2"]
    assert run(lab, "-w n2 -N 2", "srun printenv SLURMD_NODENAME | sort")[0] == ["n1", "n2"]
    assert shape(nodelist="n2", ntasks=6) == (2, 3, 0)
    with pytest.raises(Refused, match="could never run"):  # Our own flag names all that it may use.
        lab.client.submit(file="job.sh", host="n1", dry_run=True)
    busy = lab.until_state(lab.client.submit(lab.gate("busy"), cpus=4), "running")
    assert [shape(nodes="1-2")[0], shape(nodes="1-2", ntasks=6)[0]] == [1, 2]
    lab.open_gate("busy")
    lab.wait(busy)


def test_a_script_is_bytes_and_keeps_its_mail_options(lab):
    script = b"#!/bin/sh\n# r\xe9sum\xe9\n#SBATCH -c 4 -o \xc3\xa9 --mail-type=END,FAIL --mail-user=ada\necho \xe9\n"
    (lab.project / "old.sh").write_bytes(script)
    job = lab.wait(lab.client.submit(file="old.sh"))
    assert (job.cpus, job.slurm["mail_type"], job.slurm["mail_user"]) == (4, 6, "ada")
    assert (lab.project / "é").read_bytes() == b"\xe9\n"


def test_the_umask_and_soft_limits_reach_the_script_and_its_steps_and_no_later_job(lab):
    shows = "echo $(umask) $(ulimit -Sn) $(ulimit -Ss) $(ulimit -St)"
    plain = lab.log(lab.wait(lab.client.submit(shows)).id)
    strict = ("sh", "-c", 'umask 002; ulimit -Sn 777; ulimit -Ss 4000; ulimit -St 999; exec "$@"', "sh", sys.executable)
    wrap = f"sleep 0.1; {shows}; srun sh -c 'sleep 0.1; {shows}'"
    lab.wb("sbatch", "-W", "-N2", "-o", "all", "--wrap", wrap, program=(*strict, "-m", "workbench"))
    assert (lab.project / "all").read_text() == "0002 777 4000 999\n" * 3
    assert (lab.project / "all").stat().st_mode & 0o777 == 0o664
    lab.wb("sbatch", "-W", "--propagate=STACK", "-o", "one", "--wrap", shows, program=(*strict, "-m", "workbench"))
    assert (lab.project / "one").read_text().split()[1:3] == [plain.split()[1], "4000"]
    assert lab.log(lab.wait(lab.client.submit(shows)).id) == plain
