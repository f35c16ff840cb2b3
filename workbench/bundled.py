"""Find the folders that ship with the package."""

from pathlib import Path
from typing import Literal


def bundled_folder(name: Literal["themes", "sample_clusters"]) -> Path:
    package = Path(__file__).resolve().parent
    installed = package / "data" / name
    # A wheel carries the folders inside the package; a checkout keeps them at its root.
    return installed if installed.is_dir() else package.parent / name
