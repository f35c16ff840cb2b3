"""A slow network in front of a loopback sshd, for kernels that have no netem."""

import queue
import socket
import threading
import time
from contextlib import contextmanager, suppress

from tests.lab import Lab


class SlowLink:
    """Its settings may be changed at any time. `carried` counts the bytes to the host and from it."""

    def __init__(self, target_port, round_trip_s=0.0, bytes_per_s=None):
        self.round_trip_s, self.bytes_per_s = round_trip_s, bytes_per_s
        self.carried = [0, 0]
        self.cut_at = None
        """Once this many bytes have been carried in all, the connections break."""
        self._target_port = target_port
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self._sockets = []
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self):
        self._sockets.append(self._listener)
        self._cut()

    def _cut(self):
        while self._sockets:
            with self._sockets.pop() as each, suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)

    def _accept(self):
        with suppress(OSError):
            while True:
                ends = self._listener.accept()[0], socket.create_connection(("127.0.0.1", self._target_port))
                self._sockets += ends
                for way, end in enumerate(ends):
                    end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    flight = queue.Queue(256)
                    threading.Thread(target=self._take, args=(end, flight, way), daemon=True).start()
                    threading.Thread(target=self._give, args=(flight, ends[1 - way]), daemon=True).start()

    def _take(self, source, flight, way):
        with suppress(OSError):
            while data := source.recv(2**13 if self.bytes_per_s else 2**18):
                self.carried[way] += len(data)
                if self.cut_at is not None and sum(self.carried) >= self.cut_at:
                    self.cut_at = None
                    self._cut()
                if self.bytes_per_s:
                    time.sleep(len(data) / self.bytes_per_s)
                flight.put((time.monotonic() + self.round_trip_s / 2, data))
        flight.put(None)

    def _give(self, flight, target):
        for due, data in iter(flight.get, None):
            time.sleep(max(0, due - time.monotonic()))
            with suppress(OSError):
                target.sendall(data)
        with suppress(OSError):
            target.shutdown(socket.SHUT_WR)


@contextmanager
def slowed(lab: Lab, name="n1", **settings):
    """Enter it before the controller starts. Whoever uses the lab's ssh config reaches the host through the link."""
    host, config = lab.ssh.hosts[name], lab.ssh.ssh_config
    link = SlowLink(host.port, **settings)
    config.write_text(config.read_text().replace(f"Port {host.port}\n", f"Port {link.port}\n"))
    with lab.ssh.known_hosts.open("a") as file:
        file.write(f"[127.0.0.1]:{link.port} {host.public_key}\n")
    try:
        yield link
    finally:
        link.close()
