"""The libraries' names that we rely on although they are private, and that we rely on no others."""

import re
import subprocess
import sys
from pathlib import Path

import paramiko
from paramiko.agent import AgentSSH

import workbench


def test_paramiko_still_has_the_private_names_that_we_use():
    assert callable(paramiko.Transport._send_user_message) and callable(AgentSSH._connect)
    assert paramiko.Transport._active_check_timeout > 0 and callable(paramiko.Transport._parse_disconnect)


def test_no_private_module_or_name_of_a_library_is_imported():
    private = re.compile(
        r"^ *from (?!workbench|\.|__future__)(\S*\._\w+\S* import|\S+ import (.*, )?_\w)", re.MULTILINE
    )
    assert [path for path in Path(workbench.__file__).parent.rglob("*.py") if private.search(path.read_text())] == []


def test_a_command_that_takes_only_text_does_not_load_pydantic():
    code = "import sys; from workbench.cli.main import execute; execute(['-c', 'none', 'submit', '--', 'true'])"
    assert subprocess.run([sys.executable, "-c", f"{code}; sys.exit('pydantic' in sys.modules)"]).returncode == 0
