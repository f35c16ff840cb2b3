"""Take this machine's paths out of a call that goes to another machine, where they would name other files."""

import os
import re
from typing import Any, TypeVar

import msgspec
from msgspec.structs import replace

from workbench.model.errors import InputError
from workbench.model.request import JobRequest
from workbench.protocol import calls

R = TypeVar("R")

_OF_THIS_LOGIN = re.compile(
    r"USER|LOGNAME|HOSTNAME|DISPLAY|(SSH|XDG|DBUS)_.*|WORKBENCH_(CONNECT|CLUSTER|SSH_.*|REMOTE_.*)"
)
_NAMES_A_PATH = re.compile(r"(^|[\s:=,])/(?!/)")


def for_another_machine(call: calls.Call[R]) -> calls.Call[R]:
    portable: calls.Call[R] = _with_portable_requests(call)
    if isinstance(call, calls.PolicyCheck | calls.PolicyTest | calls.PolicyApply) and call.source:
        return replace(portable, source=os.path.basename(call.source))
    return portable


def _with_portable_requests(value: Any) -> Any:
    if isinstance(value, JobRequest):
        return _portable(value)
    if isinstance(value, list | tuple):
        return [_with_portable_requests(each) for each in value]
    if isinstance(value, dict):
        return {name: _with_portable_requests(each) for name, each in value.items()}
    if isinstance(value, msgspec.Struct):
        return replace(value, **_with_portable_requests(msgspec.structs.asdict(value)))
    return value


def _portable(request: JobRequest) -> JobRequest:
    if request.script is not None:
        if request.workdir and request.submit_dir and f"{request.workdir}/".startswith(f"{request.submit_dir}/"):
            raise InputError(
                f"--chdir names {request.workdir}, which is in this machine's submit folder. With --connect, "
                "leave it out to run in the staged copy, or name a folder of the hosts."
            )
        if request.command and not isinstance(request.command, str):
            request = replace(request, command=(os.path.basename(request.command[0]), *request.command[1:]))
    exported = {
        name: value
        for name, value in request.submitter_env.items()
        if request.export and not _OF_THIS_LOGIN.fullmatch(name) and not _NAMES_A_PATH.search(value)
    }
    return replace(request, submit_dir=None, submitter_env=exported)
