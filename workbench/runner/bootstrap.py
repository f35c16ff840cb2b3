"""The first code to run on a host: make the folder, fetch the runner if it is missing, and become it.

It is sent as text and stands alone. Its syntax suits Python 3.5, so that an old one can say that it is too old.
"""

import json
import os
import signal
import sys


def say(marker: str, **message: object) -> None:
    os.write(1, (marker + json.dumps(message) + "\n").encode())


def install(path: bytes, data: bytes) -> None:
    partial = path + b"." + str(os.getpid()).encode()
    try:
        with open(partial, "wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        os.rename(partial, path)
    finally:
        if os.path.exists(partial):
            os.unlink(partial)


def claim(folder: bytes) -> None:
    """In a work_dir that accounts share, whoever owns this folder could swap the runner inside it."""
    os.makedirs(folder, 0o700, exist_ok=True)
    if os.path.islink(folder) or os.lstat(folder).st_uid != os.getuid():
        raise OSError(1, "its parent belongs to another user")
    os.chmod(folder, 0o700)


def boot(marker: str, work_dir: str, subfolder: str, archive: str, size: int, environment: str, wait_s: float) -> None:
    # On a hung mount, every try to connect would otherwise leave one more process. The runner's greeting calls it off.
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.setitimer(signal.ITIMER_REAL, wait_s)
    if tuple(sys.version_info) < (3, 8):
        say(marker, step="old", version=sys.version.split()[0])
        return
    base = os.path.join(os.path.expanduser(b"~"), os.path.expanduser(work_dir.encode()))
    folder = os.path.normpath(os.path.join(base, subfolder.encode()))
    path = os.path.join(folder, archive.encode())
    try:
        is_open_to_all = os.path.isdir(base) and os.stat(base).st_mode & 0o1000  # Sticky, as /tmp is.
        if is_open_to_all or "@" in subfolder.partition("/")[0]:
            claim(os.path.dirname(folder))
        os.makedirs(folder, 0o700, exist_ok=True)
        os.chmod(folder, 0o700)
        if not os.path.exists(path) or os.path.getsize(path) != size:
            say(marker, step="send")
            data = sys.stdin.buffer.read(size)
            if len(data) != size:
                return
            install(path, data)
    except OSError as error:
        say(
            marker,
            step="unwritable",
            folder=folder.decode(errors="replace"),
            why=str(error.strerror),
            errno=error.errno,
        )
        return
    # Python may have added LC_CTYPE to os.environ. Tasks should get what the host gave.
    with open("/proc/self/environ", "rb") as file:
        pairs = [entry.partition(b"=") for entry in file.read().split(b"\0")]
    given = {name: value for name, _, value in pairs if name}
    arguments = ["-IS", "-Xutf8", os.fsdecode(path), "runner", os.fsdecode(folder), environment]
    os.execve(sys.executable, [sys.executable, *arguments], given)
