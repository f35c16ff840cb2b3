"""What the controller and the worker tell each other, as one line of JSON each."""

from typing import Literal

from msgspec import Struct

Value = str | int | float | None
Record = dict[str, Value]
Fields = dict[str, Value | dict[str, str] | list[str]]
"""The fields of a `job_desc` that are set."""
Writes = dict[str, str | int | dict[str, str | None] | None]
Table = Literal["jobs", "reservations"]


class Module(Struct, frozen=True):
    path: str
    text: str


class Script(Struct, frozen=True, tag=True):
    text: str
    name: str
    """What errors call it."""
    folders: tuple[str, ...] = ()
    """Where `require` looks first."""
    modules: dict[str, Module] = {}
    """What it required when it was first loaded. These stand in for the files, which may have broken since."""


class Load(Struct, tag=True):
    script: Script
    cluster_name: str


class Call(Struct, tag=True, kw_only=True):
    desc: Fields
    record: Record | None = None
    """The job that is being changed. None calls the submit hook."""
    partitions: list[Record]
    uid: int
    gpu_spelling: str


class Rows(Struct, tag=True):
    """The answer to `Wanted`."""

    rows: dict[str, Record]


class Wanted(Struct, tag=True):
    table: Table


class Logged(Struct, tag=True):
    level: str
    message: str


class Reached(Struct, tag=True):
    """Where the script is, in case it never comes back. None once it has."""

    line: int | None


class Outcome(Struct, tag=True, kw_only=True):
    code: int = 0
    error: str | None = None
    line: int | None = None
    fatal: bool = False
    """The worker is gone or unfit for another call."""
    writes: Writes = {}
    messages: list[str] = []
    modules: dict[str, Module] = {}


Order = Load | Call | Rows
Report = Wanted | Logged | Reached | Outcome
