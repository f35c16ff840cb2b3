"""How to reach a host, as OpenSSH itself resolves it. Only `ssh -G` reads every ssh config the way `ssh` does."""

import os
import pwd
import re
import socket
import subprocess
from dataclasses import dataclass
from urllib.parse import urlsplit

from workbench.hosts.transports.stream import DIALLED, LinkFailure, last_line
from workbench.model.cluster import HostConfig, SshSettings

_RESOLVE_S = 30
_MOST_HOPS = 10


@dataclass(frozen=True, kw_only=True)
class Hop:
    """One SSH server on the way: a jump host, or the host itself."""

    alias: str
    hostname: str
    port: int
    user: str
    identity_files: tuple[str, ...]
    certificate_files: tuple[str, ...]
    identities_only: bool
    agent: str | None
    user_known_hosts: tuple[str, ...]
    global_known_hosts: tuple[str, ...]
    host_key_alias: str | None
    hash_known_hosts: bool
    proxy_command: str | None
    proxy_jump: str | None
    connect_timeout_s: float | None

    def __str__(self) -> str:
        return f"{self.hostname} port {self.port}"


def route(config: HostConfig) -> list[Hop]:
    """The jump hosts in order, then the host."""
    settings = config.ssh
    for name, path in (("config", settings.config), ("identity_file", settings.identity_file)):
        if path and not os.path.exists(path):
            raise LinkFailure(f"{path} does not exist: correct ssh.{name} in the cluster file")
    flags = ["-i", settings.identity_file] if settings.identity_file else []
    hops = [_resolve(config.address or config.name, settings.user, config.port, settings, flags)]
    # As in ssh, only the first of a list of jump hosts may bring jump hosts of its own.
    while hops[0].proxy_jump:
        hops[:0] = [_resolve_jump(jump, settings) for jump in hops[0].proxy_jump.split(",")]
        if len(hops) > _MOST_HOPS:
            raise LinkFailure("ProxyJump leads in a circle: give the jump host `ProxyJump none` in the ssh config")
    DIALLED[config.name] = hops[0].hostname if len(hops) == 1 and not hops[0].proxy_command else None
    return hops


def _resolve_jump(jump: str, settings: SshSettings) -> Hop:
    url = urlsplit(jump if jump.startswith("ssh://") else f"ssh://{jump}")
    host = re.sub(r":\d+$", "", url.netloc.rpartition("@")[2]).strip("[]")  # `url.hostname` would lose the case.
    return _resolve(host, url.username, url.port, settings, [])


def _ask_ssh(arguments: list[str]) -> dict[str, list[str]]:
    try:
        answer = subprocess.run(
            ["ssh", "-G", *arguments], stdin=subprocess.DEVNULL, capture_output=True, timeout=_RESOLVE_S, check=False
        )
    except FileNotFoundError:
        raise LinkFailure("there is no `ssh` on this machine to read its settings: install openssh-client") from None
    except subprocess.TimeoutExpired:
        raise LinkFailure("`ssh -G` did not finish: check the `Match exec` lines of the ssh config") from None
    if answer.returncode:
        said = "; ".join(answer.stderr.decode(errors="replace").strip().splitlines()[:2])
        raise LinkFailure(f"ssh rejects the host's name or settings ({last_line(said)}): correct that")
    values: dict[str, list[str]] = {}
    for line in os.fsdecode(answer.stdout).splitlines():
        name, _, value = line.partition(" ")
        values.setdefault(name.lower(), []).append(value)
    return values


def _resolve(alias: str, user: str | None, port: int | None, settings: SshSettings, flags: list[str]) -> Hop:
    given = {"-F": settings.config, "-l": user, "-p": port}
    flags = [*flags, *(word for flag, value in given.items() if value for word in (flag, str(value)))]
    values = _ask_ssh([*flags, "--", alias])
    first = {name: found[0] for name, found in values.items() if found[0] != "none"}
    tokens = _tokens(alias, first)

    def paths(words: list[str]) -> tuple[str, ...]:
        return tuple(_expand_path(word, tokens) for word in words if word and word != "none")

    def path_list(name: str) -> tuple[str, ...]:
        return paths(re.split(r" (?=[/~%$])", first.get(name, "")))  # ssh prints paths with spaces unquoted.

    own_key = [settings.identity_file] if settings.identity_file else []
    return Hop(
        alias=alias,
        hostname=values["hostname"][0],
        port=int(first["port"]),
        user=values["user"][0],
        identity_files=tuple(dict.fromkeys([*own_key, *paths(values.get("identityfile", []))])),
        certificate_files=paths(values.get("certificatefile", [])),
        identities_only=first.get("identitiesonly") == "yes",
        agent=_agent(values.get("identityagent", ["SSH_AUTH_SOCK"])[0], tokens),
        user_known_hosts=(settings.known_hosts,) if settings.known_hosts else path_list("userknownhostsfile"),
        global_known_hosts=path_list("globalknownhostsfile"),
        host_key_alias=first.get("hostkeyalias"),
        hash_known_hosts=first.get("hashknownhosts") == "yes",
        proxy_command=_expand(first["proxycommand"], tokens) if "proxycommand" in first else None,
        proxy_jump=_expand(first["proxyjump"], tokens) if "proxyjump" in first else None,
        connect_timeout_s=float(first.get("connecttimeout", 0)) or None,
    )


def _tokens(alias: str, first: dict[str, str]) -> dict[str, str]:
    account, machine = pwd.getpwuid(os.getuid()), socket.gethostname()
    return {
        "%": "%",
        "d": account.pw_dir,
        "h": first.get("hostname", alias),
        "i": str(account.pw_uid),
        "k": first.get("hostkeyalias", alias),
        "L": machine.partition(".")[0],
        "l": machine,
        "n": alias,
        "p": first["port"],
        "r": first.get("user", account.pw_name),
        "u": account.pw_name,
    }


def _expand(text: str, tokens: dict[str, str]) -> str:
    return re.sub("%(.)", lambda token: tokens.get(token[1], token[0]), text)


def _expand_path(path: str, tokens: dict[str, str]) -> str:
    # ssh takes ~ from the account, and not from $HOME.
    path = "%d" + path[1:] if path.startswith("~/") else os.path.expanduser(path)
    return re.sub(r"\$\{(\w+)\}", lambda name: os.environ.get(name[1], name[0]), _expand(path, tokens))


def _agent(setting: str, tokens: dict[str, str]) -> str | None:
    if setting == "none":
        return None
    if re.fullmatch(r"SSH_AUTH_SOCK|\$\w+", setting):
        return os.environ.get(setting.lstrip("$")) or None
    return _expand_path(setting, tokens)
