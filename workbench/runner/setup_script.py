"""Runs a job's `--setup` in a bash login shell, and then its command in the same process."""

from __future__ import annotations

import re

_COMMAND_NAME = re.compile(r"(?:^|[;&|({!]|\b(?:if|then|else|do)\s)\s*(?=([A-Za-z_][\w-]*)(?:\s|;|$))", re.MULTILINE)

# A stock ~/.bashrc returns early unless the shell is interactive, and conda's hook comes after that. So when the setup
# names something that this shell lacks, an interactive one is asked for its functions and variables. It answers through
# /proc, since a daemon that ~/.bashrc starts would keep an inherited pipe open.
#
# Then the task's own variables go back over the profile's, and the setup has the last word. Values travel in the
# environment, because every user can read a command line.
_SCRIPT = r"""
workbench_words=("$@"); set --
workbench_lacking=
for workbench_name in ${workbench_words[2]}; do
    case $workbench_name:$(type -t "$workbench_name") in
        *: | conda:file | mamba:file | micromamba:file) workbench_lacking+=" $workbench_name";;
    esac
done
if [[ $workbench_lacking ]]; then
    workbench_extglob=$(shopt -p extglob); shopt -s extglob
    eval "$(
        workbench_asker=$BASHPID
        "$BASH" -i -c 'for name in $1; do
            if type -t "$name"; then { declare -f; export -p; } >"/proc/$2/fd/1"; break; fi
        done' bash "$workbench_lacking" "$workbench_asker" </dev/null >/dev/null 2>&1
        :
    )" 2>/dev/null
    $workbench_extglob
    if [[ $workbench_lacking == *conda* && $(type -t conda) == file ]]; then eval "$(conda shell.bash hook)"; fi
fi
for workbench_name in "${!WORKBENCH_KEEP_@}"; do
    export "${!workbench_name}" 2>/dev/null; unset "$workbench_name"
done
builtin cd -- "${workbench_words[0]}" || exit
eval "${workbench_words[1]}" || {
    workbench_status=$?; echo "workbench: the setup failed with status $workbench_status" >&2; exit $workbench_status
}
workbench_name=${workbench_words[3]}
if [[ $workbench_name && ! -e $workbench_name ]] && ! type -- "$workbench_name" >/dev/null 2>&1; then
    echo "workbench: $workbench_name: command not found" >&2; : >"${workbench_words[4]}"; exit 127
fi
exec -- "${workbench_words[@]:5}"
"""


def around(words: list[str], setup: str, bash: str, workdir: str, program: str, mark: str) -> list[str]:
    """If `program` is still missing after the setup, the file `mark` is made to say so."""
    names = dict.fromkeys([*_COMMAND_NAME.findall(setup), *re.findall(r"\bmodule\b", setup)])
    return [bash, "-l", "-c", _SCRIPT, "workbench", workdir, setup, " ".join(names), program, mark, *words]
