"""Greet whoever asks, on the port that Workbench chose. Set ADDRESS to 0.0.0.0 to serve other machines too."""

import os
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Greeter(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        self.send_response(200)
        self.send_header("Content-Type", "text/plain; charset=utf-8")
        self.end_headers()
        self.wfile.write(f"{os.environ['GREETING']} from {os.environ['WORKBENCH_HOST']}\n".encode())


server = ThreadingHTTPServer((os.environ.get("ADDRESS", "127.0.0.1"), int(os.environ["PORT0"])), Greeter)
print(f"Listening on port {server.server_port}", flush=True)
server.serve_forever()
