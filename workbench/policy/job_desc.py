"""`job_desc` as a script reads and writes it: what unset fields read as, the views of memory, and conversions."""

import math
import re
from collections.abc import Callable
from typing import Any

from workbench.formats.slurm import job_desc
from workbench.formats.slurm.job_desc import MEM_PER_CPU, NO_VAL, NO_VAL16
from workbench.formats.slurm.task_layout import GPU_FIELDS, respell
from workbench.model.errors import InputError
from workbench.policy.constants import NO_VAL64
from workbench.policy.messages import Fields, Writes

LuaValue = bytes | int | float | None

READ_ONLY = frozenset({"user_id", "user_name", "group_id", "alloc_node", "kind", "argc", "argv", "environment"})
_CPUS = re.compile(r"cpu[:=]([0-9]{1,9})")
_UNSET = (
    dict.fromkeys(job_desc.FIELDS_16, NO_VAL16)
    | dict.fromkeys(job_desc.FIELDS_32, NO_VAL)
    | dict.fromkeys(job_desc.FIELDS_64, NO_VAL64)
    | dict.fromkeys(job_desc.ZERO_WHEN_UNSET, 0)
)
_WIDTHS = dict.fromkeys(job_desc.FIELDS_16, 2**16) | dict.fromkeys(job_desc.FIELDS_32, 2**32)


def to_lua(value: Any) -> LuaValue:
    """Numbers go as doubles, since the largest constants fit no integer of Lua's."""
    if value is None:
        return None
    return value.encode(errors="replace") if isinstance(value, str) else float(value)


def as_text(value: bytes) -> str:
    return value.decode(errors="replace")


class JobDesc:
    def __init__(self, fields: Fields, gpu_spelling: str, log: Callable[[bytes, bytes], None]) -> None:
        self._fields: dict[str, Any] = dict(fields)
        self._gpu_spelling = gpu_spelling
        self._log = log
        self.writes: Writes = {}
        """In the form that `amend` takes."""

    def get(self, name: str) -> LuaValue:
        fields = self._fields
        if name == "pn_min_memory" and fields.get("min_mem_per_cpu") is not None:
            return float(MEM_PER_CPU + fields["min_mem_per_cpu"])
        value = fields.get("min_mem_per_node" if name == "pn_min_memory" else job_desc.ALIASES.get(name, name))
        return to_lua(_UNSET.get(name) if value is None else value)

    def set(self, name: str, value: LuaValue) -> None:
        """Raises `InputError` for a value of the wrong type."""
        field = job_desc.ALIASES.get(name, name)
        if field in READ_ONLY or not (field in job_desc.STRING_FIELDS or field in job_desc.NUMBER_FIELDS):
            self._log(b"error", f"job_desc.{name} is no field that can be written; ignored".encode())
        elif field == "tres_per_task":
            self._set_tres_per_task(_text(name, value))
        elif field in job_desc.STRING_FIELDS:
            text = _text(name, value)
            self._write(field, (respell(text, self._gpu_spelling) if field in GPU_FIELDS else text) if text else None)
        elif field in job_desc.MEMORY_VIEWS or field == "pn_min_memory":
            self._set_memory(field, _number(name, value))
        else:
            number = _number(name, value) % _WIDTHS.get(field, 2**64)  # As C's unsigned types wrap.
            self._write(field, None if number == _UNSET[field] else number)

    def getenv(self, name: str) -> LuaValue:
        return to_lua(self._fields.get("environment", {}).get(name))

    def setenv(self, name: str, value: bytes | None) -> None:
        written = self.writes.setdefault("environment", {})
        assert isinstance(written, dict)
        text = None if value is None else as_text(value)
        written[name] = self._fields.setdefault("environment", {})[name] = text

    def _set_tres_per_task(self, text: str) -> None:
        """Its CPUs are kept as `cpus_per_task`. A count that is merely written back must not undo a change to that."""
        cpus = [entry for entry in text.split(",") if _CPUS.fullmatch(entry)]
        others = ",".join(entry for entry in text.split(",") if entry and entry not in cpus)
        if cpus and cpus[-1] not in (self._fields.get("tres_per_task") or "").split(","):
            self.set("cpus_per_task", int(cpus[-1][4:]))
        others = others and respell(others, self._gpu_spelling)
        self.writes["tres_per_task"] = others or None
        self._fields["tres_per_task"] = ",".join(filter(None, [*cpus, others])) or None

    def _set_memory(self, view: str, number: int) -> None:
        if number == self.get(view):
            return  # Read back through a double, a size for each CPU has been rounded.
        if view == "pn_min_memory":
            view = "min_mem_per_cpu" if number >= MEM_PER_CPU else "min_mem_per_node"
        is_unset = not 0 <= number < NO_VAL64 or number == NO_VAL
        for each in job_desc.MEMORY_VIEWS:
            self._write(each, None)
        self._write(view, None if is_unset else number % MEM_PER_CPU)

    def _write(self, name: str, value: str | int | None) -> None:
        self.writes[name] = self._fields[name] = value


def _text(name: str, value: LuaValue) -> str:
    if value is None:
        raise InputError(f'job_desc.{name} takes a string; write "" to clear it')
    return as_text(value.partition(b"\0")[0]) if isinstance(value, bytes) else f"{value:.14g}"


def _number(name: str, value: LuaValue) -> int:
    try:
        return math.trunc(float(b"" if value is None else value))
    except (ValueError, OverflowError):
        raise InputError(f"job_desc.{name} takes a number") from None
