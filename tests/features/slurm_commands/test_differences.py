"""The same commands go to a real Slurm with accounting and to ours, and must give the same text and statuses.

What is evened out here is listed in docs/topics/slurm-commands.md.
"""

import os
import random
import re
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.features.slurm.cluster import PATH, Slurm
from tests.features.slurm_commands.conftest import Commands
from tests.lab import Lab, Outcome, until

pytestmark = pytest.mark.slow

ACCOUNTING = """\
AccountingStorageType=accounting_storage/slurmdbd
AccountingStorageHost=127.0.0.1
AccountingStoragePass={folder}/munge.sock
AccountingStoreFlags=job_comment
AccountingStorageTRES=gres/gpu
EnforcePartLimits=ALL
"""
DATABASE = """\
AuthInfo=socket={folder}/munge.sock
DbdHost=localhost
DbdAddr=127.0.0.1
SlurmUser=root
PidFile={folder}/slurmdbd.pid
StorageType=accounting_storage/mysql
StorageHost=127.0.0.1
StorageUser=root
"""


class AccountedSlurm(Slurm):
    def start_controller(self):
        folder, database = self.folder, ["--no-defaults", f"--datadir={self.folder}/db", "--user=root"]
        configuration = re.sub("Preempt.*\n|PriorityTier=2|MaxArraySize.*\n", "", (folder / "slurm.conf").read_text())
        configuration = configuration.replace("Name=urgent", "Name=short MaxTime=60").replace("Timeout=2", "Timeout=20")
        configuration = configuration.replace("CPUs=4", "Sockets=1 CoresPerSocket=4")
        configuration = configuration.replace("State=UP", "DefMemPerCPU=100 State=UP")
        (folder / "slurm.conf").write_text(configuration + ACCOUNTING.format(folder=folder))
        (folder / "slurmdbd.conf").write_text(DATABASE.format(folder=folder))
        (folder / "slurmdbd.conf").chmod(0o600)
        self.ask("mariadb-install-db", *database, "--skip-test-db", "--force")
        self._daemon(
            "mariadbd", *database, f"--socket={folder}/db.sock", "--bind-address=127.0.0.1", "--skip-grant-tables"
        )
        until((folder / "db.sock").exists)
        self._daemon("slurmdbd", "-D")
        until(lambda: "campus" in self.ask("sh", "-c", "sacctmgr -i add cluster campus; sacctmgr list cluster"))
        super().start_controller()

    def shell(self, line, cwd):
        done = subprocess.run([*self.enter, "bash", "-c", line], env=self._env, cwd=cwd, capture_output=True, text=True)
        return Outcome(done.returncode, done.stdout, done.stderr)


class Both:
    def __init__(self, slurm, lab):
        self.slurm, self.lab, self.ours = slurm, lab, Commands(lab)

    def __call__(self, line):
        with ThreadPoolExecutor() as pool:
            theirs = pool.submit(self.slurm.shell, line, self.lab.project)
            return self.ours(line), theirs.result()


@pytest.fixture(scope="module")
def both(tmp_path_factory):
    if missing := [name for name in ("slurmdbd", "mariadbd") if not shutil.which(name, path=PATH)]:
        reason = f"{missing[0]} is missing: install slurmdbd, slurm-wlm-mysql-plugin and mariadb-server"
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)
    slurm, memory = AccountedSlurm(), {"default_mem_per_cpu": "100M"}
    hosts = {"node1": {"cpus": 4, "mem": 4000}, "node2": {"cpus": 4, "mem": 4000, "gpus": 2}}
    partitions = {"main": {"default": True, **memory}, "short": {"max_time": "1h", **memory}}
    try:
        with Lab(tmp_path_factory.mktemp("lab"), hosts, name="campus", partitions=partitions) as lab:
            slurm.start()
            yield Both(slurm, lab.up())
    finally:
        slurm.close()


HISTORY = """
sbatch -J ok -w node1 --wrap true
sbatch -J bad -w node1 --mem 1536 --comment no --wrap 'exit 3'
sbatch -J killed -w node1 --wrap 'kill -9 $$'
sbatch -J train -c 2 --mem 1G --gres gpu:1 -t 10 --comment hi --wrap 'exec sleep 600'
sbatch -J held -H -p short --mail-type END --wrap true
sbatch -J follower -d afterok:4 -t 1-2 --wrap true
sbatch -J later -b 2099-01-01 -t 5 -n 2 --mem-per-cpu 50 --wrap true
sbatch -J gone -w node1 -t 5 --wrap 'exec sleep 600'
sbatch -J sweep -w node1 -a 0-4%1 -t 5 --mem 500 -o 'logs-%A_%a.out' --wrap 'exec sleep 600'
"""
TURM = "name state username tres-alloc partition nodelist stdout stderr command statecompact reason ArrayTaskID WorkDir"
QUERIES = f"""
squeue
squeue --noheader -o '%i %t' -t all -p main -u root -S i
squeue '--format=%i|%T' --states=all --noheader --name sweep,gone
squeue --me -o '"%i","%j","%t","%M","%D","%C","%m","%b","%R"'
squeue -l -S j,i
squeue -o '%a|%B|%c|%d|%E|%f|%F|%g|%G|%h|%H|%I|%J|%k|%K|%l|%n|%N|%o|%O|%P|%q|%r|%U|%v|%w|%W|%x|%X|%y|%z|%Z' -S j,i
squeue --array --noheader -S i --Format {",".join(f"{name}:###" for name in TURM.split())}
squeue -O jobarrayid,name:8,state:.10x,numtasks,cpus-per-task,restartcnt,stdin,cluster -t all -S i
squeue -O exit_code -t all -j 1,2,3 -S i
squeue -o 'x%5j|%.3j|%.j|' -t R -S -j
squeue --start -o '%i %S' -j 7
squeue -j 9_2,9_0
squeue -w node2
squeue --job 1
squeue --job 999
squeue --job 999,4
squeue -j x
squeue --bad
sacct -o JobID,State,NodeList --parsable2 -j 1 -j 2 -j 3 -j 4 -j 8
sacct -X --noheader --format=jobid,state%20 --job 1,2,4
sacct -X --parsable2 --clusters all --noheader --format=JobIdRaw,State --starttime now-1day --endtime now --name bad,ok
sacct -X -j 1,2,3,4
sacct -j 9_0 -b -p
sacct -j 2.batch
sacct -X -s R -n -o jobname%-8,nodelist%-8,ncpus
sacct -X -s F -S now-1hour -E now -o jobid,exitcode
sacct -XP -j 2 -o comment
sacct -XP -j 2,4 -o JobID,User,UID,Group,Account,QOS,NNodes,NCPUS,ReqMem,AllocTRES,ReqTRES,Timelimit,WorkDir
sacct -j 2 -X -o submit,start,end,elapsed,cluster,reason,alloc,derived --units G
sacct -j 999
sacct -j x
sacct -o bad
sacct -s bad
sacct -S bad
sacct -nu root -o Account%256 '|' tail -1
sinfo
sinfo -o %P
sinfo -s
sinfo -l
sinfo -N -o '%9N %.6D %.9P %6t' -p short
sinfo -N -o '%N %P' | sort
sinfo -R
sinfo -p short -n node2 -o '%N %c %m %C %G %F %T %L %f'
sinfo -h -p main -O partitionname,nodelist,gres,allocmem,cpusstate
scontrol show hostnames 'n[01-02],big,r[1-2]c[9-10]'
scontrol show hostlist a1,a2,b,a4,a3
scontrol show hostlistsorted a1,a2,b,a4,a3
scontrol show job 999
scontrol show node x
scontrol show partition x
scontrol requeue 999
scontrol requeue 5
scontrol update jobid=999 timelimit=3
scontrol update jobid=2 timelimit=3
scontrol update jobid=5 bad=3
scontrol bad
scancel
scancel x
scancel 1 999
scancel -s BAD 4
scancel --signal USR2 1
sacctmgr -n -s list user root format=account%256
sacctmgr -P show cluster format=cluster
scontrol update jobid=5 timelimit=20 name=renamed; scontrol hold 6; scancel 9_[2-3]; squeue -t PD -S j -o '%j %l %t %K'
""".strip().splitlines()
RECORDS = ["job 2", "job 4", "job 5 -o", "job 7", "job 9_0", "node node2", "partition short"]
OF_THE_MOMENT = "Priority RunTime CPULoad FreeMem AllocNode:Sid NodeAddr NodeHostName Version EligibleTime"
"""Keys of `scontrol show` whose values say when, where or in which release it ran."""


def evened(text):
    text = re.sub(r"20[0-8]\d-\d\d-\d\dT\d\d:\d\d:\d\d|\w{3} \w{3} \d\d \d\d:\d\d:\d\d \d{4}", "TIME", text)
    text = re.sub(r"(?<=[ \"=|])(00:0)?[0-4]:\d\d(?=[ \"|])", "SPAN", text)
    return text.replace("CANCELLED by 0", "CANCELLED")


@pytest.fixture(scope="module")
def history(both):
    assert both(HISTORY)[0].out == "".join(f"Submitted batch job {job}\n" for job in range(1, 10))

    def reaches(states):
        until(
            lambda: all(each.out.split() == states for each in both("sacct -XnPo state -j 1,2,3,4,8,9_0 | cut -c1-4"))
        )

    reaches(["COMP", "FAIL", "FAIL", "RUNN", "RUNN", "RUNN"])
    both("scancel 8")
    reaches(["COMP", "FAIL", "FAIL", "RUNN", "CANC", "RUNN"])
    until(lambda: not any(each.out for each in both("squeue -h -t CG,CF; squeue -ht PD -o %r | grep None")))
    yield both
    both("scancel --me")


@pytest.mark.parametrize("query", RECORDS)
def test_each_key_of_a_record_has_slurms_value(history, query):
    ours, theirs = (dict(re.findall(r"(\S+?)=(\S*)", evened(each.out))) for each in history(f"scontrol show {query}"))
    for key in OF_THE_MOMENT.split() + ["JobId"] * ("_" in query):
        ours.pop(key, None)
    assert len(ours) > 12 and ours == {key: theirs.get(key) for key in ours}


@pytest.mark.parametrize("query", QUERIES)
def test_a_query_gives_slurms_answer(history, query):
    ours, theirs = ((each.status, evened(each.out), each.err) for each in history(query))
    assert ours == theirs, "".join(f"\n{each}" for each in (*ours, *theirs))


def header(seed):
    choose = random.Random(seed)
    groups = [
        ["-N 1", "-N 2", "--nodes=3"],
        ["-n 2", "--ntasks=4", "-n 6", "--ntasks-per-node=2", "--ntasks-per-node 1 -n 2"],
        ["-c 2", "--cpus-per-task=1"],
        ["--mem=300", "--mem 1G", "--mem-per-cpu=64M", "--mem=1T", "--mem=1.5G"],
        ["-t 5", "--time=1:30:00", "-t 2-3", "--time 10:30", "-t soon"],
        ["-p short", "--part=main", "-p nope"],
        ["--gres=gpu:1", "--gpus-per-node=2", "--gres=gpu:3"],
        ['-J "a b"', "--job-name=x#y"],
        ["-a 1-9:2", "-a 0-30:3", "--array=0-3,7%2"],
        ["-x node1", "-w node2", "-w nope"],
        ["--comment='so it is'", "--nice=5", "--no-requeue", "-d afterany:99999", "--mail-type=ALL"],
    ]
    return [choose.choice(group) for group in groups if choose.random() < 0.3]


@pytest.mark.parametrize("seed", range(int(os.environ.get("WORKBENCH_TEST_SEEDS", "25"))))
def test_a_generated_header_makes_the_same_job(both, seed):
    """Slurm settles a job's nodes and CPUs only as it starts, so what is compared is what it asks for."""
    lines = "".join(f"#SBATCH {line}\n" for line in header(seed))
    (both.lab.project / "job.sh").write_text(f"#!/bin/sh\n{lines}true\n")
    fields = "name,partition,timelimit,minmemory,tres-per-node,arraytaskid,comment,nice,requeue,cpus-per-task"
    ours, theirs = both(
        "sbatch --test-only job.sh 2> /dev/null || exit 1\n"  # Slurm checks a held job less.
        f"id=$(sbatch -H --parsable job.sh) && squeue -h -j $id -O {fields} | head -1 && scancel $id"
    )
    if "each is a job" in ours.err:  # The tasks of an array of gangs are listed one by one.
        ours, theirs = (each._replace(out=each.out[:100] + each.out[120:]) for each in (ours, theirs))
    assert (ours.status, ours.out) == (theirs.status, theirs.out), "".join([lines, *ours[1:], *theirs[1:]])
