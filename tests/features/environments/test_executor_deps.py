"""An executor's calls, and a rerun, in the environment of `deps`."""

import importlib
from pathlib import Path

import pytest


@pytest.mark.slow
def test_calls_import_what_only_their_environment_has(lab):
    Path("requirements.txt").write_text("alpha<2\n")
    with lab.client.executor(deps="requirements.txt") as executor:
        first = executor.submit(lambda: importlib.import_module("alpha").VERSION)
        assert first.result().startswith("1")
        assert isinstance(executor.submit(importlib.import_module, "absent").exception(), ModuleNotFoundError)
    again = lab.client.rerun(int(first.task.partition(".")[0]))
    assert lab.wait(again).state == "succeeded"
