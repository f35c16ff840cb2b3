"""A program that takes SINGA's place, and a way to run the command line in this process."""

import os

from tests.lab import Outcome
from workbench.cli.main import execute

SINGA_CONF = 'zookeeper_host: "zk.invalid:2181"\n'

# It records what it was given. As SINGA does, it then waits for all of its peers.
PROGRAM = """\
#!/bin/sh
record="%(scratch)s/$WORKBENCH_JOB_ID.$WORKBENCH_TASK_INDEX"
printf '%%s\\n' "$@" > "$record.args"
cat job.conf singa.conf > "$record.files"
echo $$ > "$record.new" && mv "$record.new" "$record.pid"
until [ "$(ls "%(scratch)s/$WORKBENCH_JOB_ID".*.pid | wc -l)" -ge "${PEERS:-1}" ]; do sleep 0.03; done
echo "trained on $WORKBENCH_HOST"
eval "$THEN"
"""


def install(lab):
    (lab.scratch / "singa").write_text(PROGRAM % {"scratch": lab.scratch})
    (lab.scratch / "singa").chmod(0o755)
    return lab.scratch / "singa"


def write_job(cluster="", rest="", name="job.conf"):
    with open(name, "w") as file:
        file.write(text := f"cluster {{ {cluster} }}\n{rest}\n")
    return text


def command_line(lab, folder, monkeypatch, capfd):
    """Runs `workbench singa` in an empty `folder` that has a singa.conf, with nothing remembered."""
    monkeypatch.chdir(folder)
    monkeypatch.setenv("XDG_STATE_HOME", os.fspath(folder / ".state"))
    (folder / "singa.conf").write_text(SINGA_CONF)

    def run(*words):
        return Outcome(execute(["-c", str(lab.cluster_file), "singa", *map(str, words)]), *capfd.readouterr())

    return run
