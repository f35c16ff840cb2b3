"""A member's submit folder. Its files change between submissions, and each says whose it is."""

import hashlib

from tests.package_index import make_wheel

SMALL_FILES = 40
"""Enough to travel in packs."""
LARGE_BYTES = 1_300_000
"""More than one chunk."""


def signature(account):
    return f"a-file-of-{account} ".encode()


def digest(hashes):
    """What task.sh makes of files with these hashes."""
    listing = "".join(f"{hashes[path]}  {path}\n" for path in sorted(hashes))
    return hashlib.sha256(listing.encode()).hexdigest() if hashes else ""


class Project:
    """`in` is staged, and `set` is a dataset."""

    def __init__(self, machine, account, random):
        self._machine = machine
        self._account = account
        self._random = random
        self._folder = machine.homes / account / "project"
        self._hashes = {}
        self._version = None
        machine.write(account, "project/job.sbatch", '#!/bin/sh\n#SBATCH --output=/dev/null\nsrun "$@"\n')
        for folder in ("in", "set"):
            for name in ("large", *range(SMALL_FILES)):
                self._write(f"{folder}/{name}")

    def requirements(self, scratch):
        """Now and then its one package gets a new version. Return the version."""
        if not self._version or self._random.random() < 0.3:
            version = f"1.{self._random.randrange(10**9)}"
            wheel = make_wheel(scratch, "tiny", version)
            self._machine.write(self._account, f"project/{wheel.name}", wheel.read_bytes())
            self._machine.write(self._account, "project/next.txt", f"--no-index\n./{wheel.name}\n")
            (self._folder / "next.txt").rename(self._folder / "requirements.txt")
            self._version = version
        return self._version

    def hashes(self, folder):
        return {path: each for path, each in self._hashes.items() if path.startswith(f"{folder}/")}

    def edit(self):
        """Sizes stay, so that only a file's times tell of the change."""
        folder = self._random.choice(("in", "in", "in", "set"))
        self._write(f"{folder}/{'large' if self._random.random() < 0.1 else self._random.randrange(SMALL_FILES)}")

    def _write(self, path):
        data = signature(self._account) + self._random.randbytes(LARGE_BYTES if path.endswith("large") else 2000)
        if path in self._hashes:
            with (self._folder / path).open("r+b") as file:  # In place, which works on a full disk.
                file.write(data)
        else:
            self._machine.write(self._account, f"project/{path}", data)
        self._hashes[path] = hashlib.sha256(data).hexdigest()
