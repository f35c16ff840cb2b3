"""The faults of a chaos run. Each touches only the lab's own machines, and says whether it found a victim."""

import os
import shutil
import signal
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial

from tests.features.chaos.chaoslab import Failed
from tests.features.chaos.machines import ACCOUNTS, send
from tests.features.sharing.machine import uid_of

WEIGHTS = {
    "kill_controller": 1,
    "freeze_controller": 3,
    "kill_runner": 8,
    "freeze_runner": 14,
    "kill_supervisor": 14,
    "freeze_supervisor": 12,
    "kill_sshd": 2,
    "cut_link": 8,
    "freeze_link": 12,
    "restart_host": 2,
    "declare_dead": 1,
    "partition": 7,
    "delay": 10,
    "fill_disk": 3,
    "fill_controllers_disk": 0.5,
    "delete_folder": 3,
    "delete_content": 3,
    "spoil_host": 2,
    "freeze_slurm": 1,
    "restart_slurm": 0.3,
}
BREAKERS = ("kill_controller", "kill_runner", "kill_sshd", "cut_link", "restart_host", "declare_dead", "delete_folder")
AFTER_UPGRADE = ("fill_disk", "fill_controllers_disk", "delete_folder", "delete_content", "spoil_host")
"""Release 0.1 did not promise to survive these."""
STARTS_BETWEEN_BREAKS = 3
MEAN_PAUSE_S = 0.22
MOST_SLOWING = 2.5
"""On a busy machine, faults at full pace would leave the work no time to start."""
LONG_SILENCE_S = 22
"""Long enough for the controller to give a link up."""


class Faults:
    def __init__(self, lab, random, *, long_silences, only=()):
        self.counts = Counter()
        self._lab = lab
        self._random = random
        self._long_silences = long_silences
        self._weights = {kind: weight for kind, weight in WEIGHTS.items() if kind in only or not only}
        self._lasting = set()
        """Each is a machine's name, and what is wrong with it."""
        self._starts = Counter()
        """By host, since its last break."""
        self._all_starts = 0
        self._unread_marks = lab.marks.open()
        self._repairers = ThreadPoolExecutor(100)
        self._repairs = []
        self._is_over = threading.Event()

    def inject(self, total):
        """Until there have been so many. Lasting faults are mended in the background, so they overlap the next ones."""
        due = time.monotonic()
        while self.counts.total() < total:
            (kind,) = self._random.choices(list(self._weights), list(self._weights.values()))
            host, account = self._random.choice(self._lab.hosts), self._random.choice(ACCOUNTS)
            if not self._is_spared(kind, host) and getattr(self, kind)(host, account):
                self.counts[kind] += 1
                faults_a_start = self.counts.total() / max(1, self._all_starts)
                due += self._random.expovariate(1 / MEAN_PAUSE_S) * min(max(1, faults_a_start), MOST_SLOWING)
                due = max(due, time.monotonic() - 2)
            time.sleep(max(0.01, due - time.monotonic()))

    def mend_all(self):
        self._is_over.set()
        for repair in self._repairs:
            repair.result()

    def kill_controller(self, _host, _account):
        return send(self._lab.controllers(), signal.SIGKILL)

    def freeze_controller(self, _host, _account):
        return self._freeze(self._lab.controllers(), self._random.uniform(0.1, 1))

    def kill_runner(self, host, account):
        return send(host.in_role("runner", account), signal.SIGKILL)

    def freeze_runner(self, host, account):
        return self._freeze(host.in_role("runner", account), self._random.uniform(0.1, 1.5))

    def kill_supervisor(self, host, account):
        victims = self._one_supervisor(host, account)
        return bool(victims) and self._destroy(host, lambda: send(victims, signal.SIGKILL), uid=uid_of(account))

    def freeze_supervisor(self, host, account):
        return self._freeze(self._one_supervisor(host, account), self._random.uniform(0.1, 2))

    def cut_link(self, host, account):
        return send(host.links(account), signal.SIGKILL)

    def freeze_link(self, host, account):
        return self._freeze(host.links(account), self._silence_s())

    def kill_sshd(self, host, _account):
        return self._for_a_while(host, "down", self._random.uniform(0.1, 1), host.stop_sshd, host.start)

    def restart_host(self, host, account):
        if self._random.random() < 0.5:  # Its connections then end in silence.
            self.partition(host, account)
        return self._power_cut(host, host.start)

    def declare_dead(self, host, _account):
        def declare():
            with suppress(Failed):  # The controller may be killed, or not yet know that the host is silent.
                self._lab.mark("dead", host.name)
                self._lab.operator.declare_dead(host.name)
            host.start()

        return host is not self._lab.login and self._power_cut(host, declare)  # Slurm's nodes would not be dead.

    def freeze_slurm(self, _host, _account):
        """Its commands time out after 2 s, and an sbatch may then take effect all the same."""
        login = self._lab.login
        stop, go = (partial(send, [login.slurm.controller_pid], each) for each in (signal.SIGSTOP, signal.SIGCONT))
        return self._for_a_while(login, "slurm", self._random.uniform(0.5, 4), stop, go)

    def restart_slurm(self, _host, _account):
        slurm = self._lab.login.slurm

        def restart():
            slurm.stop_controller()
            slurm.start_controller()

        return self._for_a_while(self._lab.login, "slurm", 0, lambda: None, restart)

    def partition(self, host, _account):
        ways = self._random.choice(([True, True], [True, True], [True, False], [False, True]))
        return self._set_wire(host, "is_cut", ways, [False, False], self._silence_s())

    def delay(self, host, _account):
        round_trip_s = self._random.choice((0.04, 0.04, 0.1, 0.3))
        return self._set_wire(host, "round_trip_s", round_trip_s, 0, self._random.uniform(1, 5))

    def fill_disk(self, machine, _account):
        def fill():
            self._lab.mark("filling", machine.name)
            machine.fill_disk(self._random.choice((0, 0, 20_000, 1_000_000)))

        def free():
            machine.free_disk()
            self._lab.mark("freed", machine.name)
            self._undrain(machine)

        return self._for_a_while(machine, "full", self._random.uniform(0.5, 3), fill, free)

    def fill_controllers_disk(self, _host, account):
        return self.fill_disk(self._lab.machine, account)

    def delete_folder(self, host, account):
        for folder in host.folders(account):
            self._lab.mark("deleting", host.name, uid=uid_of(account))
            shutil.rmtree(folder, ignore_errors=True)
            self._lab.mark("deleted", host.name, uid=uid_of(account))
            return True
        return False

    def delete_content(self, host, account):
        files = [each for folder in host.folders(account) for each in folder.glob("content/*") if each.is_file()]
        for each in files:
            each.unlink(missing_ok=True)
        return bool(files)

    def spoil_host(self, host, _account):
        """Its tasks fail at once, and so does its nvidia-smi."""
        flag = host.seen("/run/bad")

        def mend():
            flag.unlink()
            self._undrain(host)

        return self._for_a_while(host, "bad", self._random.uniform(1, 5), flag.touch, mend)

    def _is_spared(self, kind, host):
        """Most breaks wait until the host has done some work. On a slow machine it would otherwise never get any."""
        if (host.name, "down") in self._lasting or (kind in AFTER_UPGRADE and not self._lab.is_upgraded):
            return True
        started_on = [line.split()[1] for line in self._unread_marks if line.startswith("start ")]
        self._starts.update(started_on)
        self._all_starts += len(started_on)
        if kind not in BREAKERS:
            return False
        if self._random.random() > 0.15 and self._starts[host.name] < STARTS_BETWEEN_BREAKS:
            return True
        self._starts[host.name] = 0
        return False

    def _undrain(self, machine):
        if machine in self._lab.hosts:
            with suppress(Failed):
                self._lab.operator.undrain(machine.name)

    def _silence_s(self):
        is_long = self._random.random() < 0.02 and self._long_silences
        return LONG_SILENCE_S if is_long else self._random.uniform(0.1, 1.5)

    def _destroy(self, host, act, **facts):
        """A victim may mark its start just before it dies, and its next attempt just after."""
        self._lab.mark("destroyed", host.name, **facts)
        outcome = act()
        self._lab.mark("destroyed", host.name, **facts)
        return outcome

    def _power_cut(self, host, restore):
        pause_s = self._random.uniform(0.1, 1)
        return self._for_a_while(host, "down", pause_s, lambda: self._destroy(host, host.power_off), restore)

    def _one_supervisor(self, host, account):
        found = sorted(host.in_role("supervisor", account))
        return self._random.sample(found, min(1, len(found)))

    def _set_wire(self, host, setting, value, usual, duration_s):
        begin, end = (lambda each=each: setattr(host.wire, setting, each) for each in (value, usual))
        return self._for_a_while(host, setting, duration_s, begin, end)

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

    def _for_a_while(self, machine, trouble, duration_s, begin, end):
        if (machine.name, trouble) in self._lasting:
            return False
        self._lasting.add((machine.name, trouble))
        begin()

        def repair():
            end()
            self._lasting.remove((machine.name, trouble))

        self._later(duration_s, repair)
        return True

    def _later(self, delay_s, repair):
        def wait_and_repair():
            self._is_over.wait(delay_s)
            repair()

        self._repairs.append(self._repairers.submit(wait_and_repair))
