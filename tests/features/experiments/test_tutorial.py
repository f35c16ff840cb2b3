"""The manual's tutorial, as written, with a real scikit-learn on hosts that share no disk."""

import re
import shlex
import shutil
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[3]


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_the_tutorial_leads_to_the_best_models_file(make_lab):
    lab, page = make_lab(2, ssh=True).up(), (ROOT / "docs/guides/tutorial.md").read_text()
    shutil.copytree(ROOT / "examples", lab.project / "examples")
    enter, *lines = "".join(re.findall(r"(?ms)^```sh\n(.*?)^```", page)).splitlines()
    assert len(lines) < 9
    define = f'workbench() {{ {shlex.quote(sys.executable)} -m workbench "$@"; }}'
    outputs = {}
    for line in lines:
        process = lab.spawn(f"{define}; {enter} && {line}", program=["bash", "-c"])
        outputs[line.split()[1]] = out, err = process.communicate()
        assert process.returncode == (line == "workbench wait 2"), f"{line}: {out}{err}"

    assert lab.client.show(2).counts == {"succeeded": 4, "failed": 2}
    assert lab.client.show(2).reason_code == "memory_limit"
    table = [row.split() for row in outputs["results"][0].splitlines()]
    shown = [row.split() for row in re.findall(r"(?ms)^```text\n(.*?)^```", page)[0].splitlines()]
    assert len(table) == 7 and [row[:4] for row in table[:2]] == [row[:4] for row in shown[:2]]
    assert float(outputs["run"][0].split()[-1]) > 0.97
    assert (lab.project / "examples" / "digits" / "model.joblib").stat().st_size > 10**6
