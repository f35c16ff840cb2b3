"""Waiting for the disk."""

import os
from pathlib import Path


def flush(path: Path) -> None:
    """Return once a file's bytes, or a folder's names, would outlast a power cut."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
