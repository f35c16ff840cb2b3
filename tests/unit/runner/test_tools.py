"""Whose fault it is when a program that prepares a task fails."""

import pytest

from workbench.runner import tools
from workbench.runner.files.preparations import Holds
from workbench.runner.records import Folder


@pytest.mark.parametrize(
    ("said", "trouble", "error"),
    [
        ("no such package", None, tools.ToolFailed),
        ("write x: no space left on device", None, ValueError),
        ("", "No space left on device", ValueError),
    ],
)
def test_a_full_disk_is_not_held_against_the_inputs(tmp_path, monkeypatch, said, trouble, error):
    folder = Folder(str(tmp_path))
    folder.create()
    monkeypatch.setattr(folder, "trouble", lambda: trouble)
    monkeypatch.setattr(tools, "_end_all", lambda child: child.wait())  # It would kill this process's children.
    shop = tools.Workshop(folder, {"key": "1.0.1", "sandbox": str(tmp_path)}, Holds(folder), None, lambda: None)
    with pytest.raises(error):
        list(shop.run("it failed", ["/bin/sh", "-c", f"echo {said}; exit 1"], {}))
