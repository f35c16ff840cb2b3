"""Run as one user: call that user's `Client` for the test, which saves starting Python for every call."""

import json
import os
import pickle
import sys
from collections.abc import Iterator

from workbench import Client, WorkbenchError


def answer(client, method, arguments, keywords):
    if method == "call":
        return json.loads(client._connection.send(arguments[0], keywords, repeatable=False)[0])
    if method == "subscribe":
        client.subscribe(*arguments).close()
        return None
    result = getattr(client, method)(*arguments, **keywords)
    return list(result) if isinstance(result, Iterator) else result


def main():
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    with Client() as client:
        while sys.stdin.buffer.peek(1):
            try:
                reply = None, answer(client, *pickle.load(sys.stdin.buffer))
            except (WorkbenchError, TimeoutError) as error:
                reply = type(error).__name__, str(error)
            pickle.dump(reply, replies)
            replies.flush()


if __name__ == "__main__":
    main()
