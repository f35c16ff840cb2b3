"""PMI-1, by which the ranks of MPICH and its like find each other: lines of `name=value` on an inherited socket."""

from __future__ import annotations

import itertools
import re
import socket
import threading
from contextlib import suppress
from typing import Callable

from ..loop import in_background

USE_MPIRUN = "start the program with mpirun in place of srun"
LONGEST_LINE = 64 << 10


class Line:
    """A copy's socket, on the copy's host. Text is Latin-1, so that any bytes pass."""

    def __init__(self) -> None:
        self._ours, self._theirs = socket.socketpair()
        self.descriptor = self._theirs.fileno()

    def listen(self, heard: Callable[[str], None]) -> None:
        """Call it once the copy has its end."""
        self._theirs.close()

        def read() -> None:
            with self._ours, suppress(OSError):
                while data := self._ours.recv(1 << 16):
                    heard(data.decode("latin-1"))

        in_background(read)

    def tell(self, text: str) -> None:
        with suppress(OSError):
            self._ours.sendall(text.encode("latin-1"))


class World:
    """One step's ranks and what they have published. Any thread may call it."""

    def __init__(self, nodes: list[int]) -> None:
        """`nodes` has each rank's host."""
        self.tell: dict[int, Callable[[str], None]] = {}
        self.failure: tuple[int, str] | None = None
        """An exit code and the reason, once the others would wait for ever."""
        self.was_used = False
        self._size = len(nodes)
        self._values = {"PMI_process_mapping": _mapping(nodes)}
        self._unfinished = [""] * len(nodes)
        self._joined: set[int] = set()
        self._waiting: set[int] = set()
        self._ended: set[int] = set()
        self._lock = threading.Lock()

    def heard(self, rank: int, text: str) -> None:
        with self._lock:
            *lines, self._unfinished[rank] = (self._unfinished[rank] + text).split("\n")
            if len(self._unfinished[rank]) > LONGEST_LINE:
                self._unfinished[rank] = ""
                self._fail(1, f"task {rank} wrote something other than PMI to $PMI_FD")
            for line in filter(str.strip, lines):
                head, _, value = line.partition(" value=")
                answer = self._answer(rank, dict(word.partition("=")[::2] for word in head.split()), value)
                if answer:
                    self.tell[rank](f"cmd={answer}\n")
            self._check()

    def ended(self, rank: int) -> None:
        with self._lock:
            self._ended.add(rank)
            self._check()

    def _check(self) -> None:
        missed = self._ended if self._waiting else self._ended & self._joined
        if missed and self._size > 1:
            self._fail(1, f"task {min(missed)} ended while the other MPI ranks still needed it")

    def _fail(self, code: int, reason: str) -> None:
        self.failure = self.failure or (code, reason)

    def _answer(self, rank: int, fields: dict[str, str], value: str) -> str | None:
        command, key = fields.get("cmd"), fields.get("key", "")
        if command == "init" and fields.get("pmi_version") == "1":
            self.was_used = True
            self._joined.add(rank)
            return "response_to_init pmi_version=1 pmi_subversion=1 rc=0"
        if command == "put":
            self._values[key] = value
            return "put_result rc=0 msg=success"
        if command == "get":
            known = key in self._values
            return f"get_result rc=0 msg=success value={self._values[key]}" if known else "get_result rc=-1 msg=unknown"
        if command == "barrier_in":
            self._waiting.add(rank)
            if len(self._waiting) == self._size:
                while self._waiting:
                    self.tell[self._waiting.pop()]("cmd=barrier_out\n")
            return None
        if command == "finalize":
            self._joined.discard(rank)
            return "finalize_ack"
        plain = {
            "get_maxes": "maxes kvsname_max=256 keylen_max=64 vallen_max=1024",
            "get_appnum": "appnum appnum=0",
            "get_my_kvsname": "my_kvsname kvsname=step",
            "get_universe_size": f"universe_size size={self._size}",
        }
        if command == "abort":
            code = fields.get("exitcode", "")
            self._fail(int(code) % 256 if re.fullmatch("-?[0-9]{1,10}", code) else 1, f"task {rank} called MPI_Abort")
        elif command not in plain:
            self._fail(1, f"task {rank} needs more than PMI-1 without spawning and name service: {USE_MPIRUN}")
        return plain.get(command or "")


def _mapping(nodes: list[int]) -> str:
    """Blocks of a first host, a number of hosts and the ranks on each. Empty if a value cannot hold it."""
    places = {node: place for place, node in enumerate(dict.fromkeys(nodes))}
    blocks: list[list[int]] = []
    for node, same in itertools.groupby(nodes):
        ranks = len(list(same))
        if blocks and blocks[-1][0] + blocks[-1][1] == places[node] and blocks[-1][2] == ranks:
            blocks[-1][1] += 1
        else:
            blocks.append([places[node], 1, ranks])
    text = "(vector," + ",".join(f"({first},{count},{ranks})" for first, count, ranks in blocks) + ")"
    return text if len(text) < 1000 else ""
