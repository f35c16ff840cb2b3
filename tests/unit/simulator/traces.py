"""Write small traces, and read results as plain rows."""

from pathlib import Path

import pytest

from workbench import Client

PUBLIC = Path(__file__).parents[4] / "shared" / "public"
needs_public = pytest.mark.skipif(not PUBLIC.is_dir(), reason="the public traces are not beside the checkout")

# A node of 1024 MB suspends in 32 s, resumes in 16 s and migrates in 82 s. An image of 1000 MB is copied in 80 s.
SETTINGS = {
    "order": "fifo",
    "suspend_rate": 32,
    "resume_rate": 64,
    "shutdown_time": 0,
    "migration": False,
    "migration_bandwidth": 100,
    "transfer_bandwidth": 100,
}


def clock(seconds):
    return f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}"


def lease(arrival, duration, nodes=1, *, at=None, by=None, real=None, image=None, preemptible=True, user="", cpus=1):
    start = "" if at is None else "<now/>" if at == "now" else f'<exact time="{clock(at)}"/>'
    software = "<none/>" if image is None else f'<disk-image id="{image}" size="1000"/>'
    return f"""<lease-request arrival="{clock(arrival)}">{f'<realduration time="{clock(real)}"/>' if real else ""}
<lease preemptible="{preemptible}" user="{user}"><nodes><node-set numnodes="{nodes}">
<res type="CPU" amount="{cpus * 100}"/><res type="Memory" amount="1024"/></node-set></nodes>
<start>{start}</start><duration time="{clock(duration)}"/>{f'<deadline time="{clock(by)}"/>' if by else ""}
<software>{software}</software></lease></lease-request>
"""


def workload(*leases, site=""):
    return f"<lease-workload>{site}<lease-requests>\n{''.join(leases)}</lease-requests></lease-workload>\n"


def simulate(folder, site, *leases, config=None, **settings):
    (folder / "trace.lwf").write_text(workload(*leases))
    if config is None:
        return Client.simulate(folder / "trace.lwf", site=site, set=SETTINGS | settings)
    (folder / "haizea.conf").write_text(config)
    return Client.simulate(folder / "trace.lwf", site=site, config=folder / "haizea.conf", set=settings)


def rows(result):
    return [", ".join(f"{span.kind} {span.start}-{span.end}" for span in each.segments) for each in result.leases]
