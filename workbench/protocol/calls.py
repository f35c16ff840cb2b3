"""Each call that the controller answers: its arguments, its result, and whether it may be sent again.

A call's name on the wire is that of its class in snake case. Released names and defaults never change.
"""

from __future__ import annotations  # A client reads none of them.

import re
from types import GenericAlias
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Generic, Literal, TypeVar, get_args

from msgspec import Meta, Struct, field

from workbench.model.request import Count, Instant, JobRequest, Positive
from workbench.model.service import MOST_INSTANCES, Definition
from workbench.protocol import views
from workbench.protocol.frames import CHUNK_BYTES
from workbench.protocol.streams import Entry, Place

R = TypeVar("R")

Token = Annotated[str, Meta(pattern=r"\A[0-9a-f]{16,64}\Z")]
"""Chosen by the client. It makes a repeat harmless, should the controller die between a commit and its reply."""
Hash = Annotated[str, Meta(pattern=r"\A[0-9a-f]{64}\Z")]
Size = Annotated[int, Meta(ge=0)]
Rows = Annotated[int, Meta(ge=0, le=100_000)]
RowId = Annotated[str, Meta(pattern=r"\A\d{1,18}(\.\d{1,18})?\Z")]
FilterSeconds = Annotated[int, Meta(ge=0, le=views.LONGEST_FILTER_S)]
RowKind = Literal["hosts", "jobs", "leases", "offers", "services", "events"]


class Call(Struct, Generic[R], omit_defaults=True):
    """It is sent once. If the controller dies before it answers, the caller is told so."""

    operation: ClassVar[str]
    result: ClassVar[Any]

    if not TYPE_CHECKING:  # `Generic`'s own is slow, and every command declares every call.
        __class_getitem__ = classmethod(GenericAlias)

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        [cls.result] = get_args(vars(cls)["__orig_bases__"][0])
        cls.operation = vars(cls).get("operation") or re.sub(r"\B(?=[A-Z])", "_", cls.__name__).lower()


class Idempotent(Call[R]):
    """If the controller dies before it answers, it is sent to the next one."""


class Query(Idempotent[R]):
    """It changes nothing, so `--read-only` allows it."""


# Looking


class Status(Query[views.Status]):
    pass


class Hosts(Query[list[views.Host]]):
    pass


class Offers(Query[list[views.Offer]]):
    all: bool = False


class Gpus(Query[list[views.Gpu]]):
    pass


class Attention(Query[list[views.Concern]]):
    pass


class Samples(Query[list[views.Sample]]):
    target: str


class Activity(Query[list[views.Activity]]):
    targets: Annotated[list[str], Meta(max_length=200)]


class Filter(Struct, omit_defaults=True):
    """A row has to match each part that is given."""

    users: list[str] = []
    mine: bool = False
    states: list[str] = []
    name: Annotated[str, Meta(max_length=1000)] | None = None
    hosts: list[str] = []


class Paged(Query[R], kw_only=True):
    all: bool = False
    only: Filter | None = None
    after: RowId | None = None
    limit: Rows = 100_000


class Leases(Paged[list[views.Lease]]):
    pass


class Jobs(Paged[list[views.Job]]):
    pass


class Tasks(Paged[list[views.Task]]):
    job: int | None = None


class Show(Query[views.Job]):
    job: int
    wait_s: float = 0


class Why(Query[views.Why]):
    job: int


class PastJob(Query[views.PastJob]):
    job: int


class Results(Query[list[views.Result]]):
    job: int
    after: Annotated[int, Meta(ge=-1, le=2**62)] = -1
    limit: Annotated[int, Meta(ge=0, le=1000)] = 1000


class MetricHistory(Query[list[views.MetricHistory]]):
    tasks: Annotated[list[str], Meta(max_length=100)]
    keys: frozenset[str] = frozenset()


class Events(Query[list[views.Event]]):
    job: int | None = None
    limit: Rows = 100
    after: Annotated[int, Meta(ge=0, le=2**62)] | None = None
    wait_s: float = 0


class Changes(Query[views.Changes]):
    kinds: frozenset[RowKind]
    cursor: str | None = None
    tasks_of: int | None = None
    wait_s: float = 0


class Usage(Query[list[views.Usage]]):
    by: Literal["user", "role", "host", "gpu-model"] = "user"
    since: int | None = None
    until: int | None = None


# Jobs


class Submit(Idempotent[views.Job]):
    request: JobRequest
    token: Token
    dry_run: bool = False
    preflight: bool = field(default=False, name="rehearsal")
    """A dry run that the real call follows, with the same token, once the files are uploaded."""
    secrets: dict[str, str] = {}


class Cancel(Idempotent[list[views.Job]]):
    targets: list[str]


class Hold(Idempotent[list[views.Job]]):
    targets: list[str]


class Release(Idempotent[list[views.Job]]):
    targets: list[str]


class Retry(Call[list[views.Job]]):
    targets: list[str]
    secrets: dict[str, str] = {}
    own_secrets: dict[str, dict[str, str]] = {}
    """By job: those that differ from one to the next, as the logins of its project's indexes do."""


class Modify(Idempotent[list[views.Job]]):
    targets: list[str]
    changes: dict[str, Any]
    """By attribute of `JobRequest`."""


class Launch(Call[views.Job]):
    job: int
    hosts: Annotated[list[str], Meta(min_length=1)]


class Shell(Idempotent[dict[str, Any]]):
    job: int
    patience_s: Annotated[float, Meta(gt=0)]
    message: dict[str, Any] | None = field(default=None, name="call")
    """From a client of release 0.1, for the shell's process. Without one, it shows that the client is still there."""


# Streams


class Locate(Query[Place]):
    target: str
    wait_s: float = 0
    while_obstacle: str | None = None
    """It waits only while the place has this obstacle."""


class OpenTerminal(Idempotent[Place]):
    target: str
    session: Token | None = None
    """Names a guest in the task. Without one, it is the task's own shell."""
    entry: Entry | None = None
    """Starts the guest, once however often it is sent."""


class OpenPort(Idempotent[Place]):
    target: str
    port: Annotated[int, Meta(gt=0, lt=2**16)] | None = None
    """Without one, the task's `$PORT`."""
    probe: bool = False
    """Only say whether the task listens there."""


class HostAccounts(Query[list[str]]):
    """Those that the caller's tasks run as, with the most usual first."""


# Files


class Piece(Struct):
    hash: Hash
    offset: Size
    size: Size
    total: Size


class MissingContent(Idempotent[list[str]]):
    hashes: list[Hash]
    token: str = ""


class PutContent(Call[bool]):
    """A new controller has none of a file's earlier pieces, so the sender starts the file again."""

    pieces: list[Piece]
    more: bool = False
    """If so, the answer need not wait for the disk. That of the last call does, for all of them."""


class ReadLog(Query[views.LogPosition]):
    target: str
    stderr: bool = False
    attempt: Annotated[int, Meta(ge=1)] | None = None
    offset: int = 0
    limit: Size = CHUNK_BYTES
    wait_s: float = 0


class ListResults(Idempotent[list[views.TaskResults]]):
    target: str
    patterns: list[str]


class ReadResult(Idempotent[None]):
    task: str
    path: str
    offset: Size
    limit: Size


MOST_PARTS = 5000
MOST_READ_BYTES = 8 * CHUNK_BYTES
MOST_HASHED_BYTES = 256 * CHUNK_BYTES


class ReadResults(Idempotent[list[list[int | str] | str]]):
    """For each task, why its host is silent, or for each part what went wrong or its length in the reply's bytes."""

    tasks: list[tuple[str, list[tuple[str, Count, Count]]]]
    """Each with its parts: a path, an offset and a limit."""
    as_hashes: bool = False
    """The SHA-256 of each part takes the place of its bytes."""
    wait_s: Annotated[float, Meta(ge=0, le=600)] = 0
    """For a host whose link has dropped."""


class MarkCollected(Idempotent[bool]):
    attempts: list[tuple[Count, Count, Count]]


class OwedOutput(Query[list[views.OwedOutput]]):
    job: int


class SettleOutput(Idempotent[bool]):
    job: Count
    index: Count
    attempt: Count


class Gc(Idempotent[views.Clearing]):
    older_than_s: Count | None = None
    dry_run: bool = False


# Leases


class Reserve(Idempotent[views.Lease]):
    request: JobRequest
    token: Token


class FreeSlots(Query[list[views.FreeSlot]]):
    request: JobRequest


class LeaseExtend(Idempotent[views.Lease]):
    lease: int
    duration_s: Positive
    token: Token
    force: bool = False


class LeaseCancel(Idempotent[list[views.Lease]]):
    leases: list[int]


# Services


class Services(Query[list[views.Service]]):
    pass


class ServiceTasks(Query[list[views.Task]]):
    id: str
    host: str | None = None


class ServiceApply(Idempotent[views.ServiceChange]):
    definition: Definition
    token: Token
    dry_run: bool = False
    preflight: bool = field(default=False, name="rehearsal")
    unfetched: bool = False


class ServiceScale(Idempotent[views.ServiceChange]):
    id: str
    instances: Annotated[int, Meta(ge=0, le=MOST_INSTANCES)]
    token: Token
    dry_run: bool = False


class ServiceRestart(Idempotent[views.Service]):
    id: str
    token: Token


class ServiceRollback(Call[views.Service]):
    id: str
    token: Token


class ServiceRemove(Call[views.Service]):
    id: str


# The policy. Trying a script runs it, so that is no query.


class PolicyShow(Query[views.Policy]):
    version: int | None = None


class PolicyCheck(Idempotent[views.PolicyCheck]):
    text: str | None = None
    source: str | None = None


class PolicyTest(Idempotent[views.PolicyTrial]):
    limit: Annotated[int, Meta(ge=0, le=2**31)]
    text: str | None = None
    source: str | None = None


class PolicyApply(Idempotent[views.Policy]):
    text: str | None = None
    source: str | None = None
    version: int | None = None


class PolicyRemove(Idempotent[views.Policy]):
    pass


# A user's own scheduler


class Subscribe(Idempotent[str]):
    role: str | None
    timeout_s: Annotated[int, Meta(ge=views.OFFER_TIMEOUTS_S[0], le=views.OFFER_TIMEOUTS_S[1])]
    suppressed: bool = False


class Unsubscribe(Call[bool]):
    key: str


class SchedulerUpdates(Idempotent[views.SchedulerUpdates]):
    operation = "scheduler_news"
    key: str
    offers: set[int]
    tasks: list[tuple[int, tuple[str, int]]]
    wait_s: float = 0


class AcceptOffer(Idempotent[list[views.Job]]):
    key: str
    offer: int
    tasks: Annotated[list[tuple[JobRequest, Token]], Meta(min_length=1)]
    filter_s: FilterSeconds


class DeclineOffer(Idempotent[bool]):
    key: str
    offer: int
    reason: str | None
    filter_s: FilterSeconds


class SuppressOffers(Idempotent[bool]):
    key: str
    keep: set[int]


class ReviveOffers(Idempotent[bool]):
    key: str


# Members and their notices


class Members(Idempotent[list[views.Member]]):
    check: bool = False


class Enrolment(Query[list[views.Enrolment]]):
    hosts: list[str]


class Offboard(Idempotent[views.Offboarding]):
    user: Annotated[str, Meta(max_length=256)]
    dry_run: bool = False


class Notices(Query[views.Notices]):
    pass


class NoticesSet(Idempotent[views.Notices]):
    to: Annotated[str, Meta(max_length=2000)] | None
    events: Annotated[list[Annotated[str, Meta(max_length=1000)]], Meta(max_length=100)]


class NoticesOff(Idempotent[views.Notices]):
    pass


class NoticesTest(Call[list[views.Finding]]):
    lab: bool = False


# Hosts and the controller


class Drain(Idempotent[list[views.Host]]):
    hosts: list[str]
    reason: str | None = None


class Maintain(Idempotent[views.Lease]):
    hosts: list[str]
    token: Token
    at: Instant | None = None
    duration_s: Positive | None = None
    until: Instant | None = None
    reason: Annotated[str, Meta(max_length=200)] | None = None
    force: bool = False


class Undrain(Idempotent[list[views.Host]]):
    hosts: list[str]
    stop_forgotten: bool = False


class DeclareDead(Idempotent[list[views.DeadHost]]):
    hosts: list[str]
    dry_run: bool = False


class Doctor(Idempotent[list[views.Finding]]):
    hosts: list[str]


class OfflineHosts(Query[list[views.Platform]]):
    """The kinds of host that cannot reach the places that an environment's packages come from."""

    routes: Annotated[str, Meta(max_length=65_536)]
    """As JSON, for the runner."""
    hosts: tuple[str, ...] = ()
    """Empty means all."""
    stated: str = ""
    """The job's own UV_OFFLINE."""


class Trust(Idempotent[bool]):
    host: str
    fingerprint: str


class Reload(Idempotent[views.Status]):
    path: str | None = None


class Down(Idempotent[views.Stopped]):
    cancel: bool = False
