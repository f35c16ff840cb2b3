"""What a user names, passes or measures reaches no terminal, shell or spreadsheet as anything but text."""

import csv
import io
import json

import pytest

ODD = "=1+1\x1b[2J\x9b\u202e'\"$(touch made)"


@pytest.mark.slow
def test_no_command_prints_a_control_character_of_a_users(make_lab):
    lab = make_lab()
    client = lab.client
    (lab.project / ODD).write_text("x")
    (lab.project / "line").write_text(json.dumps({"step": 1, ODD: 0.5, "word": ODD}) + "\n")
    command = ["sh", "-c", 'cat line >> "$WORKBENCH_METRICS"; mkdir out; echo > out/{a}', ODD]
    texts = {"name": ODD, "comment": ODD, "env": {"A": ODD}, "grid": {"a": [ODD]}, "collect": "out/*"}
    job = lab.wait(client.submit(command, stage=lab.project / "line", data=lab.project / ODD, **texts))
    assert job.state == "succeeded"
    failed = lab.wait(client.submit("true", from_=f"{job.id}:no{ODD}")).id
    client.reserve(at="+1h", for_="1h", name=ODD, cpus=1)
    client.drain("n1", reason=ODD)
    waiting = client.sbatch(wrap="true", job_name=ODD, comment=ODD, output=ODD).id
    lines = [
        *(f"show {job.id}", f"show {failed}", f"why {waiting}", f"why {failed}", f"tasks {job.id}", "jobs --all"),
        *(f"results {job.id}", f"collect {job.id}", f"rerun {job.id} --dry-run", "leases --all", "events", "hosts"),
        *(
            "attention",
            "metrics",
            "squeue -o %all",
            "sacct -Po jobname,comment,stdout",
            "scontrol show job",
            "sinfo -R",
        ),
    ]
    for line in lines:
        status, out, err = lab.wb(*line.split())
        assert status == 0 and not {"\x1b", "\x9b", "\u202e"} & set(out + err), (line, out, err)
    cells = [cell for row in csv.reader(io.StringIO(lab.wb("results", job.id, "--csv").out)) for cell in row]
    assert sum("1+1" in cell for cell in cells) == 3 and not any(cell.startswith("=") for cell in cells)
    assert not list(lab.folder.rglob("made"))
