"""The `slurm` section of a partition, which becomes one delegated host."""

import re

from msgspec.structs import replace

from workbench.formats.cluster.hosts import SSH_KEYS, parse_port, read_address
from workbench.formats.text.located_values import Node, Reader, positive
from workbench.formats.text.sanitize import quoted
from workbench.model.cluster import HostConfig, SlurmSettings, SshSettings

_OURS = ("array", "chdir", "comment", "error", "hold", "output", "parsable", "requeue", "test-only", "wait", "wrap")
_ELSEWHERE = ("clusters", "uid")
"""The job would be in a queue that is not watched."""


def _options(node: Node) -> tuple[str, ...]:
    """A list of sbatch's words, or its long options as keys."""
    if isinstance(node.value, dict):
        entries = [(f"--{name.lstrip('-').replace('_', '-')}={each.text()}", each) for name, each in node.value.items()]
    else:
        entries = [(each.word().strip(), each) for each in node.one_or_more()]
    for word, place in entries:
        name = re.fullmatch(r"--([a-z][a-z-]*)(=.*)?", word)
        if name is None:
            raise place.error(f"{quoted(word)} is not a long option. Write each like --qos=normal.")
        meant = next((each for each in (*_OURS, *_ELSEWHERE) if each.startswith(name[1])), None)  # As sbatch reads it.
        if meant in _OURS:
            raise place.error(f"Workbench sets --{meant} itself. Leave it out.")
        if meant is not None:
            raise place.error(f"with --{meant} Workbench would lose sight of the job. Set `login` or `user` instead.")
    return tuple(word for word, _ in entries)


_KEYS: dict[str, tuple[str, Reader]] = {
    "login": ("login", Node.word),
    "port": ("port", lambda node: node.parse(parse_port)),
    "user": SSH_KEYS["user"],
    "ssh": ("ssh", lambda node: node.read(SSH_KEYS)),
    "work_dir": ("work_dir", Node.word),
    "partition": ("partition", Node.word),
    "account": ("account", Node.word),
    "qos": ("qos", Node.word),
    "options": ("options", _options),
    "poll": ("poll_s", positive(Node.duration)),
    "python": ("python", Node.word),
}


def read_slurm(node: Node, name: str, ssh: SshSettings) -> HostConfig:
    stated = node.read(_KEYS)
    if "login" not in stated:
        raise node.error("this needs `login`, the name of Slurm's login node.")
    if not re.fullmatch(r"\w[\w.-]*", name, re.ASCII):
        raise node.error("name this partition with letters, digits, '.', '_' and '-' only.")
    user, at, address = stated.pop("login").strip().rpartition("@")
    own_ssh = stated.pop("ssh", {}) | ({"user": user} if at else {})
    if "user" in stated:
        own_ssh["user"] = stated.pop("user")
    port, work_dir = stated.pop("port", None), stated.pop("work_dir", None)
    named = tuple(f"--{key}={stated.pop(key)}" for key in ("account", "qos") if key in stated)
    return HostConfig(
        name=name,
        address=read_address(node._replace(value=address, key="login")),
        port=port,
        ssh=replace(ssh, **own_ssh),
        work_dir=work_dir,
        delegated=True,
        slurm=SlurmSettings(**stated | {"options": named + stated.get("options", ())}),
    )
