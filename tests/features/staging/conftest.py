import threading
import zlib
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.seen.append((self.path, self.headers["Authorization"]))
        name = self.path.partition("?")[0][1:]
        if answers := self.server.first_answers.get(name):
            status, location = answers.pop()
            self.send_response(status)
            self.send_header("Location", location)
            self.end_headers()
            return
        body = self.server.files.get(name, b"part")
        self.send_response(200 if name in (*self.server.files, "cut", "stalled") else 403 if name == "secret" else 404)
        self.send_header("Content-Length", str(len(body) if name in self.server.files else 100))
        if name.endswith("gz"):
            self.send_header("Content-Encoding", "gzip")
        self.end_headers()
        self.wfile.write(body)
        if name == "stalled":
            self.server.closing.wait()

    def do_HEAD(self):
        body = self.server.files.get(self.path.partition("?")[0][1:], b"")
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("ETag", f'"{zlib.crc32(body)}"')
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def web(monkeypatch):
    """Serves its `files` on loopback, and notes each request in `seen`."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files, server.seen, server.closing = {}, [], threading.Event()
        server.first_answers = {}
        server.address = f"127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.closing.set()
        server.shutdown()
