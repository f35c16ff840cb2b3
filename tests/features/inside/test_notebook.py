"""The manual's line for JupyterLab, with the real one from the package index that pip is set to use."""

import re
import shlex
import signal
import subprocess
from pathlib import Path

import pytest

from tests.features.inside.test_ports import is_closed

MANUAL = Path(__file__).parents[3] / "docs/topics/interactive.md"
BROWSER = """
import json, sys, requests, websocket
url, token, code = sys.argv[1:]
login = {"Authorization": f"token {token}"}
assert "JupyterLab" in requests.get(url + "lab", headers=login).text
kernel = requests.post(url + "api/kernels", headers=login).json()["id"]
channel = websocket.create_connection(f"ws{url[4:]}api/kernels/{kernel}/channels", header=login, timeout=60)
header = {"msg_id": "1", "msg_type": "execute_request", "session": "s", "username": "", "version": "5.3"}
content = {"code": code, "silent": False}
request = {"header": header, "parent_header": {}, "metadata": {}, "content": content, "channel": "shell"}
channel.send(json.dumps(request))
while (reply := json.loads(channel.recv()))["msg_type"] not in ("stream", "error"):
    pass
print(reply["content"].get("text", reply), end="")
"""


@pytest.mark.slow
def test_jupyterlab_runs_a_cell_through_the_forwarded_port(lab):
    line = next(line for line in MANUAL.read_text().splitlines() if "jupyter lab" in line)
    (lab.project / "requirements.txt").write_text("jupyterlab\n")
    (settings := lab.ssh.hosts["n1"].home / ".jupyter").mkdir()
    (settings / "jupyter_server_config.py").write_text("c.ServerApp.allow_root = True\n")
    process, said = lab.spawn(*shlex.split(line)[1:]), ""
    while not ((found := re.search(r"of job (\d+) is at (\S+)", said)) and (token := re.search(r"token=(\w+)", said))):
        more = process.stderr.readline()
        assert more, said
        said += more
    job, url = found.groups()
    python = lab.wb(
        "shell", "--job", job, "--", "sh", "-c", "command -v python"
    ).out.strip()  # It has a WebSocket client.
    cell = "import os; print(6 * 7, os.environ['WORKBENCH_JOB_ID'], os.environ['CUDA_VISIBLE_DEVICES'])"
    done = subprocess.run([python, "-c", BROWSER, url, token[1], cell], capture_output=True, text=True, timeout=120)
    assert done.stdout == f"42 {job} 0\n", done.stderr
    process.send_signal(signal.SIGINT)
    process.communicate(timeout=60)
    assert is_closed(int(url.strip("/").rpartition(":")[2]))
    assert not [command for command in lab.processes().values() if "ipykernel" in command or "jupyter" in command]
