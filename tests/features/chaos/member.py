"""Run as one account, under any release: call its `Client` for the chaos run, a line of JSON at a time."""

import hashlib
import http.client
import json
import os
import sys
from collections.abc import Iterator
from contextlib import closing

import msgspec

from workbench import Client, WorkbenchError


def fetch(client, job, path):
    """The hash of a file that the job serves, or None if the connection broke."""
    with closing(client.forward(job, timeout=10)) as forward:
        try:
            with closing(http.client.HTTPConnection("127.0.0.1", forward.port, timeout=20)) as server:
                server.request("GET", f"/{path}")
                reply = server.getresponse()
                return hashlib.sha256(reply.read()).hexdigest() if reply.status == 200 else None
        except (OSError, http.client.HTTPException):
            return None


def answer(client, method, arguments, keywords):
    os.environ.update(keywords.pop("environment", {}))
    result = fetch(client, *arguments) if method == "fetch" else getattr(client, method)(*arguments, **keywords)
    return list(result) if isinstance(result, Iterator) else result


def main():
    replies = os.fdopen(os.dup(1), "wb", buffering=0)
    os.dup2(2, 1)
    with Client() as client:
        for line in sys.stdin:
            try:
                reply = {"result": answer(client, *json.loads(line))}
            except WorkbenchError as error:
                reply = {"error": f"{type(error).__name__}: {error}"}
            replies.write(msgspec.json.encode(reply) + b"\n")


if __name__ == "__main__":
    main()
