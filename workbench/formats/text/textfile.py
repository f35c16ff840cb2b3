"""Users' text files, however their editor saved them."""

import json
import os
import select
import stat

from workbench.model.errors import InputError

MAX_TEXT_BYTES = 4 * 2**20
WRITER_WAIT_S = 1.0
"""How long a named pipe may go without a writer."""


def read_text(path: str, limit_bytes: int = MAX_TEXT_BYTES) -> str:
    return decode_text(read_bytes(path, limit_bytes), path)


def read_bytes(path: str, limit_bytes: int) -> bytes:
    try:
        # A plain open would wait for ever on a named pipe that has no writer.
        with open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK)) as file:
            status = os.fstat(file.fileno())
            if is_pipe := stat.S_ISFIFO(status.st_mode):
                poller = select.poll()
                poller.register(file, select.POLLIN)
                poller.poll(WRITER_WAIT_S * 1000)
            os.set_blocking(file.fileno(), True)
            data = file.read(limit_bytes + 1) if status.st_size <= limit_bytes else b""
    except FileNotFoundError:
        raise InputError(f"{path}: no such file.") from None
    except IsADirectoryError:
        raise InputError(f"{path} is a folder. Name a file.") from None
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from None
    except ValueError:
        raise InputError(f"{path!a} is not a file name.") from None
    if is_pipe and not data:
        raise InputError(f"{path} is a pipe that nothing was written to. Name a file.")
    if max(len(data), status.st_size) > limit_bytes:
        raise InputError(f"{path} is larger than {limit_bytes // 2**20} MiB. Is it the right file?")
    return data


def decode_text(data: bytes, source: str) -> str:
    """Text with no byte order mark and with `\\n` between lines."""

    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(f"{source}, line {line}: this is not UTF-8 text. Save the file as UTF-8.") from None
    if "\0" in text:
        raise InputError(f"{source} holds NUL bytes, so it is not UTF-8 text. Save the file as UTF-8.")
    return text.replace("\r\n", "\n").replace("\r", "\n")
