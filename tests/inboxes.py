"""A real SMTP server and a real HTTP server on loopback, which keep what they are sent."""

import email
import email.policy
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.sshlab import free_port


class MailServer:
    def __init__(self):
        controller = pytest.importorskip("aiosmtpd.controller")
        self.mails = []
        """Pairs of the recipients and the message."""
        port = free_port()
        self.url = f"mailto://127.0.0.1:{port}?from=lab@example.org"
        self._server = controller.Controller(self, hostname="127.0.0.1", port=port, server_hostname="localhost")
        self._server.start()

    async def handle_DATA(self, server, session, envelope):
        self.mails.append((envelope.rcpt_tos, email.message_from_bytes(envelope.content, policy=email.policy.default)))
        return "250 OK"

    def text_for(self, address):
        return "\n".join(mail.get_body(("plain",)).get_content() for to, mail in self.mails if to == [address])

    def close(self):
        self._server.stop()


class WebServer:
    def __init__(self):
        self.posts = []
        """Pairs of the path and the JSON, for those that it took."""
        self.status, self.tries = 200, 0
        self.answers = threading.Event()
        self.answers.set()
        inbox = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body, status = json.loads(self.rfile.read(int(self.headers["Content-Length"]))), inbox.status
                inbox.tries += 1
                inbox.answers.wait()
                inbox.posts += [(self.path, body)] * (status == 200)
                self.send_response(status)
                self.end_headers()

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self._server.handle_error = lambda *_: None  # A sender may have been killed.
        self.url = f"json://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    def text_for(self, path):
        return "\n".join(body["message"] for to, body in self.posts if to == path)

    def close(self):
        self.answers.set()
        self._server.shutdown()
        self._server.server_close()
