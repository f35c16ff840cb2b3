"""Open MPI needs PMIx, which steps do not have. Its ranks must fail, and not each run alone."""

from __future__ import annotations

import shutil
from contextlib import suppress

from .. import processes
from .pmi import USE_MPIRUN

ADVICE = f"Open MPI needs PMIx, which this srun lacks: {USE_MPIRUN}"
_LIBRARY = b"libmpi.so.40"
_HEAD_BYTES = 8 << 20


def is_linked(program: str) -> bool:
    with suppress(OSError), open(shutil.which(program) or program, "rb") as file:
        return file.read(4) == b"\x7fELF" and b"\0" + _LIBRARY + b"\0" in file.read(_HEAD_BYTES)
    return False


def is_loaded(pid: int) -> bool:
    return _LIBRARY in processes.read_proc(f"{pid}/maps")
