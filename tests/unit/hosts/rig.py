"""A HostLink on a loop of its own, with blocking helpers, so that tests read as plain stories."""

import asyncio
import hashlib
import itertools
import json
import threading
import time
from pathlib import Path

from workbench.hosts.link import HostLink

_keys = itertools.count()


def until(condition, what="the condition"):
    deadline = time.monotonic() + 30
    while not (value := condition()):
        assert time.monotonic() < deadline, f"timed out waiting for {what}"
        time.sleep(0.005)
    return value


def process_state(pid):
    """The letter that ps shows, or None once the process has gone."""
    try:
        state = Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0]
    except (OSError, IndexError):
        return None
    return None if state == "Z" else state


class Rig:
    def __init__(self, config, folder, work_dir=None):
        self.facts, self.reasons, self.reports, self.samples, self.progress = [], [], [], [], []
        self.latest = {}
        self.root = work_dir and Path(work_dir) / "store" / config.name
        self.store = folder / f"content-{next(_keys)}"
        self.store.mkdir()
        self.link = HostLink(config, "store", self, lambda digest: self.store / digest)
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()

    def connected(self, host, facts):
        self.facts.append(facts)

    def disconnected(self, host, reason):
        self.reasons.append(reason)

    def reported(self, host, report):
        self.reports.append(report)
        self.latest[report["key"]] = report

    def sampled(self, host, sample):
        self.samples.append(sample)

    def surveyed(self, host, survey):
        pass

    def staging(self, host, key, sent_bytes, total_bytes):
        self.progress.append((key, sent_bytes, total_bytes))

    def begin(self, method, *arguments):
        return asyncio.run_coroutine_threadsafe(getattr(self.link, method)(*arguments), self._loop)

    def call(self, method, *arguments):
        return self.begin(method, *arguments).result(60)

    def order(self, method, *arguments):
        self.together((method, *arguments))

    def together(self, *orders):
        """Give orders in one turn of the loop."""
        self._loop.call_soon_threadsafe(lambda: [getattr(self.link, name)(*rest) for name, *rest in orders])

    def connect(self):
        self.call("attempt")
        assert self.link.connected, self.reasons
        return self

    def failure(self):
        self.call("attempt")
        assert not self.link.connected
        assert "\n" not in self.reasons[-1]
        return self.reasons[-1]

    def describe(self, command, **fields):
        key = f"{next(_keys)}.0-1"
        return {"key": key, "task": key, "command": command, "grace_s": 20, **fields}

    def launch(self, command, **fields):
        launch = self.describe(command, **fields)
        self.order("launch", launch)
        return launch["key"]

    def reaches(self, key, state):
        until(lambda: self.latest.get(key, {}).get("state") == state, f"{key} to be {state}")
        return self.latest[key]

    def ended(self, key):
        report = self.reaches(key, "ended")
        return report["cause"], report["exit_code"]

    def log(self, key, stream="stdout"):
        return self.call("read_log", key, stream, 0, 1 << 20, 0)[1].decode()

    def first_line(self, key):
        until(lambda: "\n" in self.log(key), f"a line from {key}")
        return self.log(key).splitlines()[0]

    def output(self, command, **fields):
        key = self.launch(command, **fields)
        assert self.ended(key) == ("exited", 0), (self.latest[key], self.log(key, "stderr"))
        return self.log(key)

    def content(self, data):
        digest = hashlib.sha256(data).hexdigest()
        (self.store / digest).write_bytes(data)
        return digest

    def file(self, path, data, mode=0o644):
        return {"path": path, "kind": "file", "hash": self.content(data), "size": len(data), "mode": mode}

    def manifest(self, *entries):
        return self.content(json.dumps(entries).encode())

    def close(self):
        if self._loop.is_closed():
            return
        self.call("close")
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()
