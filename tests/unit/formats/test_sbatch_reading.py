import pytest

from workbench.formats.slurm.job_desc import INFINITE, NICE_OFFSET, NO_VAL, amend, describe
from workbench.formats.slurm.sbatch import read_batch
from workbench.formats.slurm.sbatch_options import read_options
from workbench.model.constraints import Constraint
from workbench.model.errors import InputError
from workbench.model.request import JobRequest


def read(*lines, words=(), env=None):
    text = "#!/bin/sh\n" + "".join(f"#SBATCH {line}\n" for line in lines) + "true\n"
    base = JobRequest(command=(), submit_dir="/here", submitter_env=env or {})
    return read_batch("job.sh", [], read_options(words)[0], base, text)


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("-t1:30", {"time_s": 120}),
        ("--time 1-2 # a day and more", {"time_s": 26 * 3600}),
        ("-t UNLIMITED", {"time_s": None}),
        ("--part a -HJ 'my job'#x", {"partition": "a", "hold": True, "name": "my job"}),
        ("-n 4 -c 2 --mem-per-cpu=1gb", {"cpus_milli": 8000, "mem_mb": 8192, "nodes": None}),
        ("-N 2 -n 5 --gpus-per-task=1", {"cpus_milli": 3000, "gpus_milli": 3000, "nodes": 2}),
        ("-n 8 --ntasks-per-node 4 -G a100:4", {"nodes": 2, "gpus_milli": 2000}),
        ("--gres=gpu:2 --cpus-per-gpu=3 --mem-per-gpu=1G", {"cpus_milli": 6000, "mem_mb": 2048}),
        ("--tres-per-task=cpu=3,gres/gpu=1 -n2", {"cpus_milli": 6000, "gpus_milli": 2000}),
        ("-C v100*1", {"constraints": (Constraint("features", "HAS", "v100"),)}),
        ("-H\n#BSUB -n 2,4 -J nm -M 300 -x", {"cpus_milli": 4000, "name": "nm", "mem_mb": 4, "exclusive": True}),
        ("--mem=0", {"exclusive": True, "mem_mb": None}),
        ("-A Vision --nice -D out", {"role": "vision", "nice": 100, "workdir": "/here/out"}),
    ],
)
def test_directives_become_the_request(line, expected):
    request = read(line).request
    assert {name: getattr(request, name) for name in expected} == expected


@pytest.mark.parametrize(
    "line", ["--time = 5", "-t 1h", "--mem=1.5G", "--mem=1 --mem-per-cpu=1", "--nope", "--bb=x", "-a 5-1", "--n 1", "x"]
)
def test_a_bad_directive_is_refused_with_its_line(line):
    with pytest.raises(InputError, match=r"job\.sh, line 3"):
        read("-J fine", line)


def test_the_command_line_beats_variables_which_beat_the_file():
    env = {"SBATCH_TIMELIMIT": "2", "SBATCH_JOB_NAME": "env"}
    request = read("-t 1 -J file --mem-per-cpu=5", words=["-J", "line", "--mem=7"], env=env).request
    assert (request.time_s, request.name, request.mem_mb) == (120, "line", 7)


def test_fields_show_as_typed_and_a_write_recomputes_what_follows():
    request = read("-n 2 -c 2 --mem-per-cpu=100 --gres=gpu --nice=5 -t 0 -d afterok:1:2").request
    fields = describe(request, gpu_spelling="gres:gpu")
    assert (fields["tres_per_node"], fields["min_cpus"], fields["nice"]) == ("gres:gpu", 4, NICE_OFFSET + 5)
    assert (fields["time_limit"], fields["dependency"]) == (INFINITE, "afterok:1,afterok:2")
    changed = amend(request, {"cpus_per_task": 1, "gres": "", "nice": NO_VAL})
    assert (changed.cpus_milli, changed.mem_mb, changed.gpus_milli, changed.nice) == (2000, 200, None, None)


def test_untouched_fields_survive_exactly():
    request = JobRequest(command="x", cpus_milli=500, time_s=90, gpus_milli=250)
    assert amend(request, describe(request)) == request
    changed = amend(request, {"min_mem_per_node": 64, "qos": "low"})
    assert (changed.cpus_milli, changed.time_s, changed.gpus_milli, changed.mem_mb) == (500, 90, 250, 64)
