"""Checks host keys against known_hosts files, and adds approved ones. paramiko's reader rejects valid files."""

import base64
import hashlib
import hmac
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from workbench.hosts.transports.ssh_config import Hop
from workbench.hosts.transports.stream import Rejected
from workbench.model.errors import Refused


@dataclass(frozen=True)
class UnknownKey:
    hop: Hop
    key_type: str
    blob: bytes

    @property
    def fingerprint(self) -> str:
        return "SHA256:" + _base64(hashlib.sha256(self.blob).digest()).rstrip("=")

    def remember(self) -> None:
        """Append the line that ssh would."""
        files = self.hop.user_known_hosts
        if not files or files[0] == os.devnull:
            raise Refused(
                f"the ssh config keeps no known_hosts file for {self.hop.alias}, and Workbench always verifies keys: "
                "set ssh.known_hosts in the cluster file"
            )
        name, path = _name(self.hop), Path(files[0])
        if self.hop.hash_known_hosts:
            name = _hashed(name, os.urandom(20))
        try:
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with path.open("a+b") as file:
                file.seek(max(0, file.tell() - 1))
                gap = "" if file.read(1) in (b"", b"\n") else "\n"
                file.write(f"{gap}{name} {self.key_type} {_base64(self.blob)}\n".encode())
        except OSError as error:
            raise Refused(f"cannot add the key to {path}: {error.strerror}") from None


class UnknownKeyFailure(Rejected):
    def __init__(self, key: UnknownKey) -> None:
        super().__init__(
            f"unknown host key for {key.hop} ({key.key_type} {key.fingerprint}): "
            "run `workbench doctor` to check and approve it"
        )
        self.key = key


@dataclass(frozen=True)
class _Line:
    path: str
    number: int
    marker: str
    hosts: str
    key_type: str
    blob: bytes


class KnownHosts:
    """What the files say about one hop."""

    def __init__(self, hop: Hop) -> None:
        self._hop = hop
        self._lines = [line for path in (*hop.user_known_hosts, *hop.global_known_hosts) for line in _read(path)]
        self._known = self._find(_name(hop), "")

    def key_types(self) -> set[str]:
        return {line.key_type for line in self._known}

    def verify(self, key_type: str, blob: bytes) -> None:
        hop, name = self._hop, _name(self._hop)
        bare_name = (hop.host_key_alias or hop.hostname).lower()
        for line in self._find(name, "@revoked") + self._find(bare_name, "@revoked"):
            if line.blob == blob:
                raise Rejected(
                    f"the host key of {hop} is revoked in {line.path} line {line.number}, so it is refused: "
                    "the host needs a new key"
                )
        # As ssh does, fall back on a line without the port.
        if any(line.blob == blob for line in self._known or self._find(bare_name, "")):
            return
        offered = UnknownKey(hop, key_type, blob)
        if not self._known:
            raise UnknownKeyFailure(offered)
        line = self._known[0]
        raise Rejected(
            f"the host key of {hop} has changed to {offered.fingerprint} and differs from {line.path} line "
            f"{line.number}, so it is refused: if the change is expected, run `ssh-keygen -R '{name}' -f "
            f"'{line.path}'` and then `workbench doctor`"
        )

    def _find(self, name: str, marker: str) -> list[_Line]:
        return [line for line in self._lines if line.marker == marker and _matches(line.hosts, name)]


def _name(hop: Hop) -> str:
    return (hop.host_key_alias or (hop.hostname if hop.port == 22 else f"[{hop.hostname}]:{hop.port}")).lower()


def _base64(data: bytes) -> str:
    return base64.b64encode(data).decode()


def _hashed(name: str, salt: bytes) -> str:
    return f"|1|{_base64(salt)}|{_base64(hmac.digest(salt, name.encode(), 'sha1'))}"


def _read(path: str) -> Iterator[_Line]:
    try:
        text = Path(path).read_text("utf-8-sig", errors="replace")
    except (FileNotFoundError, NotADirectoryError):
        return
    except OSError as error:
        raise Rejected(f"cannot read {path} ({error.strerror}): correct its permissions") from None
    for number, row in enumerate(text.splitlines(), 1):
        words = row.split()
        marker = words.pop(0) if words and words[0].startswith("@") else ""
        if len(words) >= 3 and not words[0].startswith("#"):
            try:
                yield _Line(path, number, marker, words[0], words[1], base64.b64decode(words[2]))
            except ValueError:  # ssh passes over a damaged line too.
                continue


def _matches(hosts: str, name: str) -> bool:
    if hosts.startswith("|1|"):
        try:
            return _hashed(name, base64.b64decode(hosts.split("|")[2])) == hosts
        except ValueError:
            return False
    matched = [pattern for pattern in hosts.lower().split(",") if _fits(pattern.removeprefix("!"), name)]
    return bool(matched) and not any(pattern.startswith("!") for pattern in matched)


def _fits(pattern: str, name: str) -> bool:
    if "*" not in pattern and "?" not in pattern:
        return pattern == name
    return re.fullmatch(re.escape(pattern).replace(r"\*", ".*").replace(r"\?", "."), name) is not None
