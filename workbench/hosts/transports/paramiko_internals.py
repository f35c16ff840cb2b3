"""All that needs paramiko's private names. Its version is bounded for them, and a test checks that they exist."""

import socket
from contextlib import suppress

import paramiko
from paramiko.agent import AgentSSH
from paramiko.common import cMSG_CHANNEL_WINDOW_ADJUST

from workbench.hosts.transports.stream import in_daemon_thread

BROKEN = (paramiko.SSHException, EOFError, OSError)
_AGENT_S = 30


class Transport(paramiko.Transport):
    # paramiko wakes this often to see whether it has been closed. We wake it by shutting the socket down.
    _active_check_timeout = 10.0
    was_dismissed = False
    """Whether the server said that it was hanging up, which a link that breaks does not."""

    def _parse_disconnect(self, message: paramiko.Message) -> None:
        self.was_dismissed = True
        super()._parse_disconnect(message)  # type: ignore[misc]

    def _send_user_message(self, data: paramiko.Message) -> None:
        """Reading sends a window adjustment, which must not make the event loop wait behind a stuck upload."""
        send = super()._send_user_message  # type: ignore[misc]

        def send_quietly() -> None:
            with suppress(*BROKEN):  # The next read finds that the link has broken.
                send(data)

        if data.asbytes().startswith(cMSG_CHANNEL_WINDOW_ADJUST):
            in_daemon_thread(send_quietly, "adjust an SSH window")
        else:
            send(data)


class Agent(AgentSSH):
    """paramiko's own class cannot be pointed at a socket, which IdentityAgent needs."""

    def __init__(self, path: str | None) -> None:
        super().__init__()
        self._socket = socket.socket(socket.AF_UNIX)
        self._socket.settimeout(_AGENT_S)
        if path:
            with suppress(OSError, ValueError, paramiko.SSHException):  # An agent that died at logout has no keys.
                self._socket.connect(path)
                self._connect(self._socket)  # type: ignore[attr-defined]

    def close(self) -> None:
        self._socket.close()
