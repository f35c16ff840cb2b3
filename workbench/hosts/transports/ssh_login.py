"""Logs in with the user's keys, certificates and agent, and explains a refusal."""

import base64
import copy
import os
import time
from contextlib import suppress
from pathlib import Path

import paramiko
from paramiko.pkey import PublicBlob, UnknownKeyType

from workbench.hosts.transports.paramiko_internals import Agent, Transport
from workbench.hosts.transports.ssh_config import Hop
from workbench.hosts.transports.stream import LinkFailure, LoginRefused

_CERTIFICATE = "-cert-v01@openssh.com"
_HARDWARE_HINT = "hardware keys (sk-*) cannot be used, so set `transport: openssh` or add an ordinary key"
_CERTIFICATE_HINT = "check that the certificate is still valid, use `transport: openssh`, or add an ordinary key"


class _Keys:
    """The keys to offer, with their labels: the configured ones first, since servers allow few tries."""

    def __init__(self, hop: Hop, agent: Agent) -> None:
        self.offers: list[tuple[str, paramiko.PKey]] = []
        self.locked: list[str] = []
        self.hints: list[str] = []
        self._hop = hop
        self._in_agent = list(agent.get_keys())
        for path in hop.identity_files:
            self._add_file(path)
        for key in [] if hop.identities_only else self._in_agent:
            self._add_from_agent(f"the agent's {key.comment or key.name}", key)

    def _add_from_agent(self, label: str, key: paramiko.AgentKey) -> None:
        if _bare_key(key.name, key.blob) is None:
            self.hints.append(_HARDWARE_HINT if key.name.startswith("sk-") else f"{key.name} keys cannot be used")
        else:
            self._offer(label, key, PublicBlob(key.name, key.blob) if key.name.endswith(_CERTIFICATE) else None)

    def _add_file(self, path: str) -> None:
        key_type, blob = _public_half(path)
        if key_type.startswith("sk-"):
            self.hints.append(_HARDWARE_HINT)
            return
        held = [key for key in self._in_agent if _bare_key(key.name, key.blob) == blob]
        if held:
            for label, certificate in self._certificates(path, blob):
                self._offer(label, paramiko.AgentKey(held[0].agent, blob), certificate)
            for key in held:
                self._in_agent.remove(key)
                self._add_from_agent(path, key)
        elif loaded := self._load(path):
            for label, certificate in self._certificates(path, loaded.asbytes()):
                self._offer(label, copy.copy(loaded), certificate)
            self._offer(path, loaded, None)

    def _load(self, path: str) -> paramiko.PKey | None:
        if not os.path.exists(path):
            return None
        try:
            return paramiko.PKey.from_path(path)
        except Exception as error:  # Each key format fails in its own way.
            if any(word in str(error).lower() for word in ("password", "encrypted")):
                self.locked.append(path)
            else:
                self.hints.append(f"{path} cannot be read as a private key")
            return None

    def _certificates(self, path: str, key_blob: bytes) -> list[tuple[str, PublicBlob]]:
        found = {name: _parse_public(name) for name in self._hop.certificate_files or (f"{path}-cert.pub",)}
        return [(name, PublicBlob(*public)) for name, public in found.items() if _bare_key(*public) == key_blob]

    def _offer(self, label: str, key: paramiko.PKey, certificate: PublicBlob | None) -> None:
        key.public_blob = certificate
        self.offers.append((label, key))
        if certificate:
            self.hints.append(_CERTIFICATE_HINT)


def _bare_key(key_type: str, blob: bytes) -> bytes | None:
    """The public key in a key or a certificate, or None if paramiko cannot use it."""
    try:
        return paramiko.PKey.from_type_string(key_type.removesuffix(_CERTIFICATE), blob).asbytes()
    except (ValueError, paramiko.SSHException, UnknownKeyType):
        return None


def _parse_public(path: str) -> tuple[str, bytes]:
    with suppress(OSError, ValueError):
        key_type, encoded, *_ = Path(path).read_text().split()
        if not key_type.startswith("-"):
            return key_type, base64.b64decode(encoded)
    return "", b""


def _public_half(path: str) -> tuple[str, bytes]:
    """OpenSSH's private key format holds the public key in the clear, even under a passphrase."""
    with suppress(OSError, ValueError):
        lines = Path(path).read_text().strip().splitlines()
        if lines and "BEGIN OPENSSH PRIVATE KEY" in lines[0]:
            message = paramiko.Message(base64.b64decode("".join(lines[1:-1])).removeprefix(b"openssh-key-v1\0"))
            for _cipher_setting in range(3):
                message.get_binary()
            message.get_int()
            blob = message.get_binary()
            return paramiko.Message(blob).get_text(), blob
    return _parse_public(path if path.endswith(".pub") else f"{path}.pub")


def public_key(hop: Hop) -> str | None:
    """Of the first key file, as authorized_keys spells it."""
    for key_type, blob in map(_public_half, hop.identity_files):
        if blob:
            return f"{key_type} {base64.b64encode(blob).decode()}"
    return None


def log_in(transport: Transport, hop: Hop, *, is_jump: bool) -> None:
    """Only the server's own word counts as a refusal, since the next try after one is minutes away."""
    agent = Agent(hop.agent)
    try:
        keys = _Keys(hop, agent)
        tried = []
        for label, key in keys.offers:
            if not transport.is_active():
                keys.hints.append("the server hung up before all keys were tried, so name one with ssh.identity_file")
                break
            tried.append(label)
            began = time.monotonic()
            with suppress(paramiko.SSHException, EOFError):
                if transport.auth_publickey(hop.user, key):
                    keys.hints.append("the server asks for a second factor, which a background process cannot give")
            if transport.is_authenticated():
                return
            if time.monotonic() - began >= transport.auth_timeout:
                raise LinkFailure(f"{hop} fell silent during the login")
    finally:
        agent.close()
    if not (transport.is_active() or transport.was_dismissed):
        raise LinkFailure(f"the link to {hop} broke during the login")
    raise LoginRefused(_explain(hop, tried, keys), by_jump_host=is_jump)


def _explain(hop: Hop, tried: list[str], keys: _Keys) -> str:
    if tried:
        problem = f"{hop} refused the login as {hop.user} (keys tried: {', '.join(dict.fromkeys(tried))})"
        fix = "add one of them to that user's ~/.ssh/authorized_keys, or set ssh.user or ssh.identity_file"
    else:
        problem = f"there is no usable key to log in to {hop} as {hop.user}"
        fix = "make one with `ssh-keygen` and install it with `ssh-copy-id`, or set ssh.identity_file"
    if keys.locked:
        path = keys.locked[0]
        unlock = f"{path} needs a passphrase and no agent holds it, so run `ssh-add {path}` and then `workbench doctor`"
        fix = f"{unlock}; or {fix}" if tried else unlock
    return "; ".join([f"{problem}: {fix}", *dict.fromkeys(keys.hints)])
