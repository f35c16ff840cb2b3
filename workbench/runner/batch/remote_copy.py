"""`srun`'s stand-in for a copy that runs on another of the job's hosts."""

from __future__ import annotations

import itertools
import os
import queue
import signal
import sys
import threading
import time
from typing import Callable

from .. import limits
from ..frames import Message
from ..loop import in_background
from . import relay

_LONGEST_PAUSE_S = 1.0
_SPEAK_UP_S = 15.0
_UNFINISHED_LINE_BYTES = 1 << 16


class RemoteCopy:
    def __init__(
        self, node: int, start: Message, write: Callable[[int, bytes], None], heard: Callable[[str], None]
    ) -> None:
        """`write` takes 0 for output or 1 for errors, and whole lines. `heard` takes what it says over PMI."""
        self._runner, key = os.environ["WORKBENCH_RELAY"].split()
        self._route = {"key": key, "node": node, "copy": os.urandom(8).hex()}
        self._start = {**start, "sandbox": os.environ["WORKBENCH_SANDBOX"]}
        self._start.update(umask=limits.own_umask(), limits=limits.own_limits())
        self._write = write
        self._signals: queue.SimpleQueue[int] = queue.SimpleQueue()
        self._heard = heard
        self._answers: queue.SimpleQueue[str] = queue.SimpleQueue()
        self._started = threading.Event()
        in_background(self._pass_signals_on)

    def send(self, number: int) -> None:
        self._signals.put(number)

    def tell(self, text: str) -> None:
        self._answers.put(text)

    def wait(self) -> int:
        """Start it, pass its output on, and return its status as `Popen.wait` does."""
        answer, _ = self._ask({"start": self._start})
        self._started.set()
        offsets, rests = [0, 0], [b"", b""]
        heard = 0
        while "gone" not in answer and answer.get("status") is None:
            answer, blob = self._ask({"offsets": offsets, "heard": heard})
            if said := answer.get("pmi"):
                if not heard:
                    in_background(self._pass_answers_on)
                heard += len(said)
                self._heard(said)
            cut, is_last = answer.get("out_bytes", 0), "gone" in answer or answer["status"] is not None
            for stream, data in enumerate((blob[:cut], blob[cut:])):
                offsets[stream] += len(data)
                data = rests[stream] + data
                whole = len(data) if is_last or len(data) > _UNFINISHED_LINE_BYTES else data.rfind(b"\n") + 1
                rests[stream] = data[whole:]
                self._write(stream, data[:whole])
        if "gone" in answer:
            print(f"srun: error: node {self._route['node']}: {answer['gone']}", file=sys.stderr)
            return -signal.SIGTERM
        self._ask({"forget": True})
        return int(answer["status"])

    def _pass_signals_on(self) -> None:
        self._started.wait()
        for count in itertools.count(1):
            self._ask({"signal": int(self._signals.get()), "count": count})

    def _pass_answers_on(self) -> None:
        for count in itertools.count(1):
            self._ask({"tell": self._answers.get(), "count": count})

    def _ask(self, call: Message) -> relay.Answer:
        pause_s, speak_up_at = 0.02, time.monotonic() + _SPEAK_UP_S
        while True:
            answer, blob = relay.ask(self._runner, {**self._route, **call}, 5 * relay.POLL_S)
            if "retry" not in answer:
                return answer, blob
            if time.monotonic() >= speak_up_at:
                speak_up_at = float("inf")
                print(f"srun: waiting for the controller to reach node {self._route['node']}", file=sys.stderr)
            time.sleep(pause_s)
            pause_s = min(2 * pause_s, _LONGEST_PAUSE_S)
