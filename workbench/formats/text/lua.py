"""Policy scripts, however their editor saved them."""

import os

from workbench.formats.text.located_values import is_utf8
from workbench.formats.text.textfile import MAX_TEXT_BYTES, decode_text, read_bytes
from workbench.model.errors import InputError


def read_script(path: str) -> str:
    data = read_bytes(path, MAX_TEXT_BYTES)
    try:
        return decode_text(data, path)
    except InputError:
        if b"\0" in data:
            raise
        # Lua reads bytes, so Slurm never minded an accent in Latin-1.
        return decode_text(data.decode("latin-1").encode(), path)


def text_and_source(file: str | os.PathLike[str] | None, text: str | None) -> tuple[str | None, str | None]:
    """Of a script that is given as a file, as text, or not at all."""
    if file is not None and text is not None:
        raise InputError("Give a file or its text, not both.")
    if file is not None:
        path = os.path.abspath(os.path.expanduser(file))
        if not is_utf8(path):
            raise InputError(f"{path!a} is not a UTF-8 name. Rename the file.")
        return read_script(path), path
    return None if text is None else decode_text(text.encode(errors="surrogatepass"), "The script"), None
