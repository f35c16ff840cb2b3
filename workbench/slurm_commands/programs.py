"""Programs with the names of Slurm's commands, for the PATH."""

import os
import shlex
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from workbench.model.errors import Refused

NAMES = ("sacct", "sacctmgr", "salloc", "sbatch", "scancel", "scontrol", "sinfo", "squeue", "srun")
_MARK = "#!/bin/sh\n# Written by `workbench slurm-commands`, which may replace it.\n"
# A folder of these may be on the PATH of a job too, or on that of the login node of a real Slurm.
_STEP_ASIDE = """\
[ -x "$WORKBENCH_SLURM_BIN/{name}" ] && exec "$WORKBENCH_SLURM_BIN/{name}" "$@"
if [ -n "$WORKBENCH_REAL_SLURM" ]; then
    set -f; IFS=:
    for folder in $PATH; do
        [ -x "$folder/{name}" ] && ! grep -qs 'workbench slurm-commands' "$folder/{name}" && exec "$folder/{name}" "$@"
    done
    echo "{name}: Slurm's own is not on the PATH" >&2; exit 127
fi
"""


def write_programs(folder: Path, flags: Sequence[str]) -> list[Path]:
    """All of them or none. `flags` say which cluster they are for."""
    paths = [folder / name for name in NAMES]
    if foreign := [path.name for path in paths if os.path.lexists(path) and not _is_ours(path)]:
        raise Refused(
            f"{folder} already has {', '.join(foreign)}, which this command did not write. Choose another folder."
        )
    folder.mkdir(parents=True, exist_ok=True)
    for path in paths:
        command = [
            sys.executable,
            "-P",
            "-m",
            "workbench",
            *flags,
            "slurm-sbatch" if path.name == "sbatch" else path.name,
        ]
        text = f'{_MARK}{_STEP_ASIDE.format(name=path.name)}exec {shlex.join(command)} "$@"\n'
        with tempfile.NamedTemporaryFile(dir=folder, prefix=f".{path.name}-", delete=False) as file:
            file.write(os.fsencode(text))
            os.fchmod(file.fileno(), 0o755)
        os.replace(file.name, path)
    return paths


def _is_ours(path: Path) -> bool:
    if path.is_symlink() or not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(_MARK)) == _MARK.encode()
