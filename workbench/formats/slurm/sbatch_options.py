"""The options of `sbatch`, and reading them from words as getopt does."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from workbench.formats.text.located_values import suggest
from workbench.formats.text.sanitize import plain, quoted
from workbench.model.errors import InputError
from workbench.runner.batch.slurm_words import Refusal, pop_options, takes_of

_HONOURED = (
    "mail-type= mail-user= "
    "account= array= begin= chdir= comment= constraint= cpus-per-gpu= cpus-per-task= deadline= dependency= error= "
    "exclude= exclusive? export= gpus= gpus-per-node= gpus-per-socket= gpus-per-task= gres= help hold ignore-pbs "
    "input= job-name= mem= mem-per-cpu= mem-per-gpu= mincpus= nice? no-requeue nodefile= nodelist= nodes= ntasks= "
    "ntasks-per-gpu= ntasks-per-node= open-mode= output= parsable partition= priority= quiet requeue reservation= "
    "signal= test-only time= usage version wait wrap= distribution= gpu-bind= propagate? tres-per-task="
)
_NO_EFFECT = {
    "qos= wckey= mcs-label= extra=": "only a policy reads it",
    "licenses=": "licences are not counted",
    "tmp=": "disk space is not counted",
    "time-min=": "a time limit is never shortened",
    "kill-on-invalid-dep=": "a dependency that can never be met always cancels the job",
    "overcommit oversubscribe": "each task gets CPUs of its own",
    "get-user-env? wait-all-nodes=": "jobs start with the login environment, on hosts that are up",
    "no-kill?": "a job fails if one of its hosts does",
    "cores-per-socket= sockets-per-node= threads-per-core= extra-node-info= ntasks-per-core= ntasks-per-socket= hint= "
    "mem-bind= tres-bind= gres-flags= core-spec= thread-spec=": "tasks are not bound to cores",
    "contiguous switches= spread-job use-min-nodes prefer= network= segment= consolidate-segments spread-segments "
    "delay-boot= batch=": "hosts are not chosen that way",
    "acctg-freq= profile= cpu-freq= gpu-freq= power= stepmgr oom-kill-step?": "hosts keep their settings",
    "verbose": "`workbench show` has the details",
}
_REFUSED = {
    "bb= bbf=": "there are no burst buffers. Copy the files in the script",
    "container= container-id=": "start the container in the script",
    "clusters= cluster-constraint=": "choose the cluster with `workbench -c FILE`",
    "uid= gid=": "a job runs as its submitter",
    "reboot": "hosts are never rebooted",
    "export-file=": "give the variables with --export",
}
_SHORT = (
    "A:account a:array B:extra-node-info b:begin C:constraint c:cpus-per-task D:chdir d:dependency e:error F:nodefile "
    "G:gpus H:hold h:help i:input J:job-name k:no-kill L:licenses M:clusters m:distribution N:nodes n:ntasks "
    "O:overcommit o:output p:partition Q:quiet q:qos S:core-spec s:oversubscribe t:time V:version v:verbose W:wait "
    "w:nodelist x:exclude"
)
_SALLOCS = {"no-shell": "", "immediate": "?", "no-bell": ""}
_OLD_NAMES = {"tasks-per-node": "ntasks-per-node", "workdir": "chdir", "cluster": "clusters"}
_OURS = {"dry-run": "test-only", "json": "json", "no-defaults": "no-defaults"}
"""These are never abbreviated, so that they make none of Slurm's abbreviations ambiguous."""


def _by_name(groups: dict[str, str]) -> dict[str, str]:
    return {name: reason for names, reason in groups.items() for name in takes_of(names)}


NO_EFFECT, REFUSED = _by_name(_NO_EFFECT), _by_name(_REFUSED)
SHORT = {pair[0]: pair[2:] for pair in _SHORT.split()}
TAKES = takes_of(" ".join([_HONOURED, *_NO_EFFECT, *_REFUSED]))
_FROM_VARIABLES = (
    "account constraint cpus-per-gpu error exclusive export gpus gpus-per-node gpus-per-task gres ignore-pbs input "
    "job-name mem-per-cpu mem-per-gpu no-requeue open-mode output partition qos requeue reservation signal wait wckey"
)
VARIABLES = {f"SBATCH_{name.upper().replace('-', '_')}": name for name in _FROM_VARIABLES.split()} | {
    "SBATCH_TIMELIMIT": "time",
    "SBATCH_ARRAY_INX": "array",
    "SBATCH_MEM_PER_NODE": "mem",
}


class Option(NamedTuple):
    name: str
    value: str | None
    place: str
    """Where it was written, such as `job.sh, line 3`. Empty for the command line."""

    def error(self, problem: object) -> InputError:
        return _error(self.place, f"--{self.name}: {problem}")


def _error(place: str, problem: str) -> InputError:
    return InputError(f"{plain(place)}: {problem}" if place else problem)


def read_options(words: Sequence[str], place: str = "", *, is_salloc: bool = False) -> tuple[list[Option], list[str]]:
    """The options, and the words from the first one on that is not an option."""
    rest = list(words)
    takes, letters = (TAKES | _SALLOCS, SHORT | {"I": "immediate"}) if is_salloc else (TAKES, SHORT)

    def name_of(word: str) -> str:
        if word.startswith("--"):
            return _full_name(word[2:], place, takes)
        if word[1] not in letters:
            raise _error(place, f"sbatch has no option {quoted(word)}.")
        return letters[word[1]]

    try:
        return [Option(name, value, place) for name, value in pop_options(rest, takes, name_of)], rest
    except Refusal as refusal:
        raise _error(place, f"{refusal}.") from None


def _full_name(written: str, place: str, takes: Mapping[str, str]) -> str:
    if written in takes or written in _OURS or written in _OLD_NAMES:
        return (_OURS | _OLD_NAMES).get(written, written)
    known = {name: name for name in takes} | _OLD_NAMES
    matches = sorted({name for spelt, name in known.items() if spelt.startswith(written)})
    if len(matches) == 1:
        return matches[0]
    if matches:
        raise _error(place, f"{quoted('--' + written)} could mean --{' or --'.join(matches[:6])}. Write it in full.")
    raise _error(place, f"sbatch has no option {quoted('--' + written)}. {suggest(written, TAKES)}")
