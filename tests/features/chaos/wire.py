"""A cable between two network namespaces that can delay packets or drop them in silence. It needs no netem."""

import fcntl
import os
import queue
import struct
import subprocess
import threading
import time
from contextlib import suppress

TUNSETIFF, IFF_TUN, IFF_NO_PI = 0x400454CA, 0x1, 0x1000
MTU = 60_000


class Wire:
    """From this process's namespace to a machine's. It carries IP packets, so each end's TCP sees what is lost."""

    def __init__(self, number, machine):
        near, far = f"10.0.{number}.1", f"10.0.{number}.2"
        self.address = far
        self.round_trip_s = 0.0
        self.is_cut = [False, False]
        """Towards the machine, and from it."""
        ends = _device(f"near{number}"), _device(f"far{number}")
        _ip([], f"link set far{number} netns {machine.pid}", *_setting_up(f"near{number}", near))
        _ip(machine.enter, *_setting_up(f"far{number}", far))
        for way in (0, 1):
            flight = queue.SimpleQueue()
            threading.Thread(target=self._take, args=(ends[way], flight, way), daemon=True).start()
            threading.Thread(target=self._give, args=(flight, ends[1 - way]), daemon=True).start()

    def _take(self, source, flight, way):
        with suppress(OSError):  # The machine has gone.
            while packet := os.read(source, MTU):
                if not self.is_cut[way]:
                    flight.put((time.monotonic() + self.round_trip_s / 2, packet))

    def _give(self, flight, target):
        while True:
            due, packet = flight.get()
            if (early_s := due - time.monotonic()) > 0:
                time.sleep(early_s)
            with suppress(OSError):
                os.write(target, packet)


def _device(name):
    descriptor = os.open("/dev/net/tun", os.O_RDWR)
    fcntl.ioctl(descriptor, TUNSETIFF, struct.pack("16sH22x", name.encode(), IFF_TUN | IFF_NO_PI))
    return descriptor


def _setting_up(device, address):
    return f"address add {address}/24 dev {device}", f"link set {device} mtu {MTU} up", "link set lo up"


def _ip(enter, *commands):
    subprocess.run([*enter, "ip", "-batch", "-"], input="\n".join(commands), text=True, check=True)
