"""A scheduler of your own: run eight trials on whatever is offered. Start it with `python scheduler.py`."""

import sys

from workbench import Client, Offer, Rescinded

waiting = [
    {"command": ["echo", f"learning rate {rate / 1000}"], "name": f"trial-{rate}", "cpus": 1, "time": "1m"}
    for rate in range(1, 9)
]
unfinished, failures = len(waiting), 0

with Client() as client, client.subscribe("search") as subscription:
    for event in subscription:
        if not isinstance(event, Offer):
            print(f"task {event.id} is {event.state} on {event.host}")
            if event.state in ("succeeded", "failed", "cancelled", "timed_out"):
                unfinished -= 1
                failures += event.state != "succeeded"
            if not unfinished:
                break
        elif event.state == "open" and event.cpus < 1:
            subscription.decline(event, reason="a trial needs a whole CPU", filter="1m")
        elif event.state == "open":
            try:
                started = subscription.accept(event, waiting[: int(event.cpus)])
            except Rescinded:
                continue
            del waiting[: len(started)]
            if not waiting:
                subscription.suppress()

sys.exit(1 if failures else 0)
