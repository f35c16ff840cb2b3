"""Which commit a job was submitted from."""

import os

from workbench.model.request import Origin

_GIT_S = 5


def origin_of(folder: str | None) -> Origin:
    """With no commit if Git cannot tell one. Files that it does not track make no tree dirty."""
    place = folder and os.path.realpath(folder)
    while place and not os.path.lexists(f"{place}/.git"):
        place = place.rpartition("/")[0]
    if not place:
        return Origin(folder)
    import subprocess

    words = ["git", "--no-optional-locks", "status", "--porcelain=v2", "--branch", "--untracked-files=no"]
    try:
        found = subprocess.run(
            words, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, timeout=_GIT_S, check=True
        )
    except (OSError, subprocess.SubprocessError):
        return Origin(folder)
    lines = found.stdout.decode(errors="replace").splitlines()
    commit = next((line.split()[2] for line in lines if line.startswith("# branch.oid ")), "")
    is_dirty = any(not line.startswith("#") for line in lines)
    return Origin(folder, commit, is_dirty) if commit.isalnum() else Origin(folder)
