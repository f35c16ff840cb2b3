"""Take a draft outside the TUI: to the user's own editor, or to a file that outlives it."""

import os
import shlex
import signal
import subprocess
import tempfile
from pathlib import Path

from workbench.model.errors import InputError


def save_draft(text: str) -> Path:
    handle, name = tempfile.mkstemp(prefix="job_submit-", suffix=".lua")
    with open(handle, "wb") as file:
        file.write(text.encode(errors="replace"))
    return Path(name)


def edit_outside(text: str) -> str:
    """Run `$VISUAL` or `$EDITOR` on the text. It needs the terminal to itself."""
    editor = os.environ.get("VISUAL") or os.environ.get("EDITOR") or "vi"
    path = save_draft(text)
    before = signal.signal(signal.SIGINT, lambda *_: None)  # Ctrl-C is meant for the editor.
    try:
        status = subprocess.call(f"{editor} {shlex.quote(str(path))}", shell=True)
    finally:
        signal.signal(signal.SIGINT, before)
    try:
        edited = path.read_bytes().decode("utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"The editor did not save UTF-8, so the draft is as it was. Its work is in {path}.") from None
    if status and edited != text:
        raise InputError(f"`{editor}` ended with status {status}, so the draft is as it was. Its work is in {path}.")
    path.unlink()
    if status:
        raise InputError(f"`{editor}` ended with status {status}. Set $EDITOR to the editor that you use.")
    return edited
