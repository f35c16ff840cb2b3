"""A job whose environment is built already, beside the same job without one, over a real sshd."""

import os
import subprocess
import time
from collections.abc import Iterator
from contextlib import chdir, closing
from functools import partial
from unittest.mock import patch

from uv import find_uv_bin

from benchmarks.measuring import Row, lab, medians
from tests.package_index import PackageIndex

PACKAGES = 100
ALLOWED_MS = 100


def measure() -> Iterator[Row]:
    with lab(1, ssh=True) as ours, closing(PackageIndex(ours.folder / "index")) as index, chdir(ours.project):
        names = [f"package{number}" for number in range(PACKAGES)]
        for name in names:
            index.add(name)
        (ours.project / "pyproject.toml").write_text(f'[project]\nname = "a"\nversion = "1"\ndependencies = {names}\n')
        (ours.project / "start.sh").write_text("date +%s.%N\n")
        ours.env |= {"PIP_CONFIG_FILE": os.devnull, "UV_DEFAULT_INDEX": index.url}
        subprocess.run([find_uv_bin(), "lock", "--quiet"], env=ours.env, check=True)
        ours.up()

        def by_client_ms(**flags: str) -> float:
            began = time.time()
            return (float(ours.log(ours.wait(ours.client.submit(["sh", "start.sh"], **flags)).id)) - began) * 1000

        def by_command_ms(*flags: str) -> float:
            began = time.time()
            return (float(ours.wb("run", *flags, "--", "sh", "start.sh").out) - began) * 1000

        with patch.dict(os.environ, ours.env):
            by_client_ms(deps=".")
            times = {
                "`Client`": medians(11, partial(by_client_ms, deps="."), by_client_ms),
                "`workbench run`": medians(9, partial(by_command_ms, "--deps", "."), by_command_ms),
            }
    for way, (warm_ms, bare_ms) in times.items():
        work = f"A warm `--deps` job with {PACKAGES} locked packages, from {way} to its start"
        yield Row(
            work,
            warm_ms,
            "ms",
            f"a bare one, with {ALLOWED_MS} ms allowed",
            bare_ms,
            round(1 + ALLOWED_MS / bare_ms, 2),
        )
