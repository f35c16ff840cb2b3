"""Report this host's load and free memory every ten seconds."""

import os
import time
from pathlib import Path

while True:
    memory = dict(line.split(":") for line in Path("/proc/meminfo").read_text().splitlines())
    available_mb = int(memory["MemAvailable"].split()[0]) // 1024
    report = f"{time.strftime('%H:%M:%S')} load {os.getloadavg()[0]:.2f}, {available_mb} MB available"
    Path("latest.txt").write_text(report + "\n")
    print(report, flush=True)
    time.sleep(10)
