"""A backup's folder. Its index is written last, so it always holds one whole backup."""

import hashlib
import os
import shutil
from datetime import datetime
from pathlib import Path
from typing import Annotated, Literal

import msgspec

from workbench.controller.store.durable import flush
from workbench.model.errors import InputError

INDEX = "backup.json"
FORMAT = 1
TREES = ("content", "holdings")
"""Folders of the state folder whose files never change."""

Kind = Literal["cluster", "setting", "key", "known_hosts", "ssh_config"]
Digest = Annotated[str, msgspec.Meta(pattern=r"\A[0-9a-f]{64}\Z")]


class SavedFile(msgspec.Struct, frozen=True):
    kind: Kind
    path: Annotated[str, msgspec.Meta(pattern=r"\A[^\x00]*[^\x00/]\Z", max_length=4096)]
    digest: Digest
    """Its name in `files/`."""
    mode: Annotated[int, msgspec.Meta(ge=0, le=0o777)]


class Index(msgspec.Struct, kw_only=True):
    format: int
    cluster: str
    store_id: str
    made_at: datetime
    home: str
    store: Digest
    files: list[SavedFile]


def read_index(folder: Path) -> Index:
    try:
        text = (folder / INDEX).read_text(encoding="utf-8-sig")
        if msgspec.json.decode(text, type=dict).get("format") != FORMAT:
            raise InputError(f"{folder} was written by another version of Workbench. Restore it with that one.")
        return msgspec.json.decode(text, type=Index)
    except OSError as error:
        raise InputError(f"{folder} is not a backup: {INDEX} cannot be read ({error.strerror}).") from None
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise InputError(f"{folder / INDEX} is damaged: {error}.") from None


def digest_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def write(path: Path, data: bytes, mode: int = 0o600) -> None:
    """Whole or not at all, as is `copy`."""
    draft = path.with_name(f"{path.name}.partial")
    with open(draft, "wb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        file.write(data)
    draft.chmod(mode)
    flush(draft)
    draft.replace(path)


def copy(source: Path, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f"{path.name}.partial")
    shutil.copyfile(source, draft)
    flush(draft)
    draft.replace(path)


def tree_files(root: Path) -> set[Path]:
    """Relative to a state folder or a backup, without uploads that are under way."""
    found = (path for tree in TREES for path in (root / tree).rglob("*") if path.is_file())
    return {path.relative_to(root) for path in found if path.parent != root / "content/incoming"}
