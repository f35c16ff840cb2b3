"""The faults of a chaos run. Each touches only the lab's own processes, and says whether it found a victim."""

import os
import signal
import threading
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

from workbench import WorkbenchError

WEIGHTS = {
    "kill_controller": 3,
    "freeze_controller": 3,
    "kill_runner": 8,
    "freeze_runner": 14,
    "kill_supervisor": 16,
    "freeze_supervisor": 12,
    "kill_sshd": 3,
    "cut_link": 8,
    "freeze_link": 20,
    "restart_host": 3,
    "declare_dead": 2,
}
LINK_BREAKERS = ("kill_controller", "kill_runner", "kill_sshd", "cut_link", "restart_host", "declare_dead")
STARTS_BETWEEN_BREAKS = 4
MEAN_PAUSE_S = 0.22
LONG_FREEZE_S = 22
"""Long enough for the controller to give a link up."""


class Faults:
    def __init__(self, lab, marks, random, *, long_freezes):
        self.counts = Counter()
        self._lab = lab
        self._marks = marks
        self._random = random
        self._long_freezes = long_freezes
        self._down = set()
        self._starts_at_break = Counter()
        self._repairs = []
        self._is_over = threading.Event()

    def inject(self, total):
        """Lasting faults are mended in the background, so they overlap the next ones."""
        due = time.monotonic()
        while self.counts.total() < total:
            (kind,) = self._random.choices(list(WEIGHTS), list(WEIGHTS.values()))
            host = self._random.choice(list(self._lab.ssh.hosts.values()))
            if host.name not in self._down and not self._is_spared(kind, host) and getattr(self, kind)(host):
                self.counts[kind] += 1
                due += self._random.expovariate(1 / MEAN_PAUSE_S)
                due = max(due, time.monotonic() - 2)
            time.sleep(max(0.01, due - time.monotonic()))

    def mend_all(self):
        self._is_over.set()
        for repair in self._repairs:
            repair.join()

    def kill_controller(self, _host):
        return _send(self._controllers(), signal.SIGKILL)

    def freeze_controller(self, _host):
        return self._freeze(self._controllers(), self._random.uniform(0.1, 1))

    def kill_runner(self, host):
        return _send(_runners(host), signal.SIGKILL)

    def freeze_runner(self, host):
        return self._freeze(_runners(host), self._random.uniform(0.1, 1.5))

    def kill_supervisor(self, host):
        if not _send(self._one_supervisor(host), signal.SIGKILL):
            return False
        self._note_destruction(host)
        return True

    def freeze_supervisor(self, host):
        return self._freeze(self._one_supervisor(host), self._random.uniform(0.1, 2))

    def cut_link(self, host):
        return _send(host.link_pids(), signal.SIGKILL)

    def freeze_link(self, host):
        is_long = self._random.random() < 0.03 and self._long_freezes
        return self._freeze(host.link_pids(), LONG_FREEZE_S if is_long else self._random.uniform(0.1, 1.5))

    def kill_sshd(self, host):
        host.stop()
        return self._start_later(host)

    def restart_host(self, host):
        host.power_off()
        self._note_destruction(host)
        return self._start_later(host)

    def declare_dead(self, host):
        def declare():
            with suppress(WorkbenchError):  # The controller may be killed, or not yet know that the host is silent.
                self._lab.client.declare_dead(host.name)

        host.power_off()
        self._note_destruction(host)
        return self._start_later(host, first=declare)

    def _is_spared(self, kind, host):
        """Most breaks wait until the host has done some work. On a slow machine it would otherwise never get any."""
        if kind not in LINK_BREAKERS:
            return False
        starts = self._marks.read_text().count(f"start {host.name} ")
        if self._random.random() > 0.1 and starts < self._starts_at_break[host.name] + STARTS_BETWEEN_BREAKS:
            return True
        self._starts_at_break[host.name] = starts
        return False

    def _note_destruction(self, host):
        with self._marks.open("a") as file:
            file.write(f"destroyed {host.name}\n")

    def _controllers(self):
        wanted = str(self._lab.cluster_file)
        return [pid for pid, command in self._lab.processes().items() if wanted in command and " serve" in command]

    def _one_supervisor(self, host):
        found = sorted(pid for pid in host.own_pids() if b"supervisor" in _words(pid))
        return self._random.sample(found, min(1, len(found)))

    def _freeze(self, pids, duration_s):
        handles = []
        for pid in pids:
            with suppress(ProcessLookupError):
                handles.append(os.pidfd_open(pid))  # By the thaw, the pid may be another process's.
                signal.pidfd_send_signal(handles[-1], signal.SIGSTOP)

        def thaw():
            for handle in handles:
                with suppress(ProcessLookupError):
                    signal.pidfd_send_signal(handle, signal.SIGCONT)
                os.close(handle)

        self._later(duration_s, thaw)
        return bool(handles)

    def _start_later(self, host, first=lambda: None):
        def start():
            first()
            host.start()
            self._down.remove(host.name)

        self._down.add(host.name)
        self._later(self._random.uniform(0.1, 1), start)
        return True

    def _later(self, delay_s, repair):
        def wait_and_repair():
            self._is_over.wait(delay_s)
            repair()

        self._repairs.append(threading.Thread(target=wait_and_repair))
        self._repairs[-1].start()


def _words(pid):
    try:
        return Path(f"/proc/{pid}/cmdline").read_bytes().split(b"\0")
    except OSError:
        return []


def _runners(host):
    """Of a host's Python processes, those that are not supervisors."""
    commands = {pid: _words(pid) for pid in host.own_pids()}
    return [pid for pid, words in commands.items() if words and b"python" in words[0] and b"supervisor" not in words]


def _send(pids, number):
    sent = False
    for pid in pids:
        with suppress(ProcessLookupError):
            os.kill(pid, number)
            sent = True
    return sent
