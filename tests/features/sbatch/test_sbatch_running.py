import pytest

from tests.lab import until
from workbench.model.errors import Refused


def write(lab, text, name="job.sh"):
    (lab.project / name).write_text(text)
    return name


def test_a_windows_script_runs_as_captured_and_its_output_is_live(make_lab):
    lab = make_lab()
    text = "#!/bin/bash\n#SBATCH -o logs/%x-%3j.out --mail-type=END -H\n"
    text += f'echo "$1 $MINE $SLURM_JOB_ID"; echo oops >&2\n{lab.gate()}\n'
    (lab.project / "job.sh").write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    submitted = lab.wb("sbatch", "job.sh", "--time", env={"MINE": "kept"})
    assert (submitted.out, "no mail" in submitted.err) == ("Submitted batch job 1\n", True)
    write(lab, "changed")
    lab.client.release(1)
    output = lab.project / "logs/job.sh-001.out"
    until(lambda: output.exists() and output.read_text() == "--time kept 1\noops\n")
    lab.open_gate()
    assert lab.wait(1).state == "succeeded"
    assert lab.log(1) == output.read_text()
    assert lab.wb("sbatch", "-W", "--parsable", "--wrap", "exit 7")[:2] == (7, "2\n")
    write(lab, '#!/bin/sh\n#SBATCH -J file\necho "$SLURM_JOB_NAME $1"\n')
    assert lab.wb("run", "job.sh", "--name", "flag", "--", "x").out == "flag x\n"


def test_output_comes_back_without_a_shared_disk_even_after_a_restart(make_lab):
    lab = make_lab(ssh=True)
    write(lab, "staged\n", "data")
    text = "#!/bin/bash\n#SBATCH -a 1-2 -e err/%a\ncd $SLURM_SUBMIT_DIR; cat data; echo $SLURM_ARRAY_TASK_ID >&2\n"
    job = lab.client.sbatch(write(lab, f"{text}{lab.gate()}\n"))
    until(lambda: lab.client.show(job.id).counts == {"running": 2})
    lab.kill_controller()
    lab.open_gate()
    assert lab.wb("wait", job.id).status == 0
    assert [(lab.project / name).read_text() for name in ("slurm-1_2.out", "err/1")] == ["staged\n", "1\n"]
    assert lab.wb("run", write(lab, "#!/bin/sh\necho hi\n", "hi.sbatch")).out == "hi\n"
    assert (lab.project / "slurm-2.out").read_text() == "hi\n"


def test_srun_starts_ranks_and_passes_on_failure(make_lab):
    lab = make_lab()
    lines = [
        "#!/bin/bash -l\n#SBATCH -n 2 -e err",
        "srun -l --mpi=none sh -c 'echo $SLURM_PROCID/$SLURM_NTASKS' | sort",
        "srun -n 3 true; echo $?",
        "srun --kill-on-bad-exit --wait 60 sh -c '[ $SLURM_PROCID = 0 ] && exit 5; sleep 600'; echo $?",
    ]
    lab.client.sbatch(write(lab, "\n".join(lines)), wait=True)
    assert (lab.project / "slurm-1.out").read_text() == "0: 0/2\n1: 1/2\n1\n5\n"


def test_a_script_for_several_hosts_runs_once_and_frees_them_all(make_lab):
    lab = make_lab(2, partitions={"one": {"hosts": ["n1"]}, "all": {"hosts": ["n1", "n2"]}})
    with pytest.raises(Refused, match="on 2 hosts, and it can run on no fewer"):
        lab.up().client.sbatch(wrap="true", ntasks=5)
    job = lab.client.sbatch(wrap="echo $SLURM_NODELIST; srun true", nodes=2, partition="one,all", wait=True)
    assert (job.counts, job.partition) == ({"succeeded": 2}, "all")
    assert (lab.project / "slurm-1.out").read_text() == "n[1-2]\n"
    assert lab.client.sbatch(wrap="exit 3", nodes=2, wait=True).exit_code == 3


def test_module_comes_from_the_login_shell_and_the_early_signal_arrives(make_lab):
    lab = make_lab()
    (lab.home / ".bash_profile").write_text('module() { echo "loaded $2"; }\n')
    script = "module load gcc; trap 'echo warned; exit' USR1; while :; do sleep 0.05; done"
    assert lab.wb("sbatch", "-W", "-t1", "--signal=B:USR1@58", "--wrap", script).status == 0
    assert (lab.project / "slurm-1.out").read_text() == "loaded gcc\nwarned\n"


def test_a_gpu_type_picks_the_host_once_hosts_name_their_model(make_lab):
    lab = make_lab({"n1": {"gpus": 1}})
    assert "not checked" in lab.client.sbatch(wrap="true", gres="gpu:a100:1", dry_run=True).notes[0]
    models = {"n1": "NVIDIA A100-SXM4", "n2": "NVIDIA A10", "n3": "NVIDIA GeForce RTX 4090"}
    lab.rewrite({name: {"gpus": 1, "attributes": {"gpu_model": model}} for name, model in models.items()})
    lab.client.reload()
    job = lab.up().client.sbatch(wrap="echo $SLURMD_NODENAME $SLURM_GPUS_ON_NODE", gres="gpu:a10", wait=True)
    assert lab.log(job.id) == "n2 1\n"
    assert lab.client.sbatch(wrap="true", gres="gpu:rtx4090", dry_run=True).fits_now == ["n3"]
    with pytest.raises(Refused, match="gpu_model"):
        lab.client.sbatch(wrap="true", gres="gpu:h100")
