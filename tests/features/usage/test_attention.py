"""The concerns that rest on what a host measures."""

import subprocess

import pytest

from tests.features.faults.disks import SmallDisk
from tests.lab import until


@pytest.mark.slow
def test_a_full_disk_and_full_memory_are_concerns_while_they_last(make_lab, tmp_path):
    lab = make_lab({"n1": {"work_dir": str(tmp_path / "disk"), "mem": "100M"}})
    meminfo = tmp_path / "meminfo"

    def set_available(mb):
        with meminfo.open("r+") as file:
            file.write(f"MemTotal: {1000 << 10} kB\nMemFree: 0 kB\nMemAvailable: {mb << 10:9} kB\n")

    def concerns():
        return {each.kind: (each.host, each.level, each.message) for each in lab.client.attention()}

    meminfo.touch()
    set_available(500)  # More is in use than the lab was given.
    with SmallDisk(tmp_path / "disk", size="30m") as disk:
        subprocess.run([*disk.enter, "mount", "--bind", meminfo, "/proc/meminfo"], check=True)
        assert disk.wb(lab, "up").status == 0
        found = until(lambda: "disk_full" in (found := concerns()) and found)
        assert list(found) == ["disk_full"] and found["disk_full"][2].startswith("the disk of its work_dir has 2")
        set_available(40)
        disk.remount("size=3g")
        until(lambda: concerns() == {"memory_full": ("n1", "warning", "96% of its memory is in use")})
        assert "96% of its memory" in lab.wb("attention").out
        set_available(60)
        until(lambda: not concerns())
