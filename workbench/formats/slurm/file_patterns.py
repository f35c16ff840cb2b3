"""The patterns in the names of a batch job's files, such as `slurm-%A_%a.out`."""

import os
import re
from typing import NamedTuple

_NO_INDEX = 2**32 - 2


class Owner(NamedTuple):
    job: int
    own_id: int
    """Its `SLURM_JOB_ID`."""
    array_index: int | None
    name: str
    user: str
    host: str
    rank: int = 0


def fill(pattern: str, owner: Owner) -> str:
    if pattern.lower() == "none":
        return os.devnull
    if "\\" in pattern:
        return pattern.replace("\\", "")
    index = _NO_INDEX if owner.array_index is None else owner.array_index
    numbers = {"A": owner.job, "a": index, "b": index % 10, "j": owner.own_id, "J": owner.own_id}
    numbers |= {"n": owner.rank, "t": owner.rank}
    words = {"x": owner.name, "u": owner.user, "N": owner.host, "s": "batch", "%": "%"}

    def value(found: re.Match[str]) -> str:
        if found[2] in numbers:
            return str(numbers[found[2]]).zfill(min(int(found[1] or 0), 10))
        return words.get(found[2], found[0])

    return os.path.normpath(re.sub(r"%([0-9]{0,9})(.)", value, pattern))
