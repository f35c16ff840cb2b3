"""A cluster as its file describes it. Quantities are integers: thousandths of a CPU or GPU, MiB and seconds."""

from typing import Literal

from msgspec import Struct

from workbench.model.notices import MemberNotices, Route

Transport = Literal["ssh", "openssh", "local", "simulated"]
MAX_SOCKET_PATH_BYTES = 107


class Amounts(Struct, frozen=True, omit_defaults=True):
    cpus_milli: int = 0
    mem_mb: int = 0
    gpus_milli: int = 0


class SshSettings(Struct, frozen=True, kw_only=True):
    """What overrides the user's ssh configuration. Paths are absolute."""

    user: str | None = None
    identity_file: str | None = None
    known_hosts: str | None = None
    config: str | None = None


class SlurmSettings(Struct, frozen=True, kw_only=True):
    """For the link to a login node. The core does not read it."""

    partition: str | None = None
    options: tuple[str, ...] = ()
    """Further words for sbatch."""
    poll_s: int = 10
    python: str = "python3"


class HostConfig(Struct, frozen=True, kw_only=True):
    name: str
    transport: Transport = "ssh"
    address: str | None = None
    port: int | None = None
    ssh: SshSettings = SshSettings()
    work_dir: str | None = None
    """A path on the host, where `~` and relative paths count from the home folder."""
    cpus_milli: int | None = None
    """A stated figure overrides the discovered one, as do `mem_mb` and `gpus`."""
    mem_mb: int | None = None
    gpus: int | None = None
    gpu_mem_mb: int | None = None
    """Of each GPU."""
    attributes: dict[str, str] = {}
    numeric_attributes: tuple[str, ...] = ()
    """Those written as numbers, which constraints read without trailing zeros."""
    delegated: bool = False
    """It is the way to another scheduler, and stands for the whole of one partition."""
    slurm: SlurmSettings | None = None
    reserved: dict[str, Amounts] = {}
    """Resources that only the named role may use."""
    notes: tuple[str, ...] = ()
    """What its entry in the cluster file may not mean as its writer thinks."""


class Partition(Struct, frozen=True, kw_only=True):
    hosts: tuple[str, ...] = ()
    default: bool = False
    default_time_s: int | None = None
    max_time_s: int | None = None
    default_mem_per_cpu_mb: int | None = None
    default_qos: str | None = None
    default_role: str | None = None


class Role(Struct, frozen=True, kw_only=True):
    weight: float = 1.0
    max_cpus_milli: int | None = None
    max_mem_mb: int | None = None
    max_gpus_milli: int | None = None
    members: tuple[str, ...] | None = None
    """None admits the whole lab."""


class Access(Struct, frozen=True, kw_only=True):
    group: str
    owner: str
    """The one user who runs the controller."""
    is_owner_stated: bool = True
    """False if it is merely the owner of the cluster file."""
    socket: str
    admins: tuple[str, ...] = ()
    run_as: Literal["submitter", "controller"] = "submitter"
    max_booking_s: int = 7 * 24 * 3600
    max_services: Amounts = Amounts(cpus_milli=4000, mem_mb=16 * 1024)
    """For all the services of one member."""
    booking_horizon_s: int | None = None
    """This and the next three are for each member. None is no limit."""
    max_booked_s: int | None = None
    max_waiting: int | None = None
    max_staged_mb: int | None = None


class Scheduling(Struct, frozen=True, kw_only=True):
    order: Literal["fair", "fifo"] = "fair"
    fair_share_half_life_s: int | None = 7 * 24 * 3600
    """None if shares have no memory."""
    max_wait_s: int | None = 2 * 24 * 3600
    shortest_first: bool = True
    placement: Literal["pack", "spread"] = "pack"
    backfilling: int | None = 1
    """How many waiting leases of a partition may hold a future booking: 0 is off, None is conservative."""
    assumed_time_s: int = 24 * 3600
    preemption: bool = True
    suspension: Literal["all", "serial-only", "none"] = "all"
    suspend_rate: float = 200
    """MB/s, as is `resume_rate`."""
    resume_rate: float = 200
    suspendresume_exclusion: Literal["local", "global"] = "local"
    threshold_factor: float = 1
    checkpoint_time_s: int = 60
    migration: bool = True
    migration_bandwidth: float = 1000
    """Mbit/s, as is `transfer_bandwidth`."""
    shutdown_time_s: int = 10
    enactment_overhead_s: int = 0
    transfer: Literal["none", "unicast", "multicast"] = "none"
    transfer_bandwidth: float = 1000
    transfer_cache_mb: int = 0


class Notify(Struct, frozen=True, kw_only=True):
    """For the controller. The core does not read it."""

    command: tuple[str, ...]
    timeout_s: int = 30


class HealthCheck(Struct, frozen=True, kw_only=True):
    """For the controller. The core does not read it."""

    command: tuple[str, ...]
    script: str | None = None
    """A file on the controller's machine. The path of its copy on the host is added to the command."""
    every_s: int = 300
    timeout_s: int = 60


class OutsideGpuUse(Struct, frozen=True, kw_only=True):
    """What other programs may do on a GPU that is still offered. For the controller. The core does not read it."""

    ignore_below_mb: int = 512
    ignore: tuple[str, ...] = (
        *("Xorg", "Xwayland", "gnome-shell", "kwin_wayland", "gnome-remote-desktop-daemon"),
        *("nxnode.bin", "rustdesk", "sunshine", "nvidia-cuda-mps-server"),
    )


class IdleGpus(Struct, frozen=True, kw_only=True):
    """Also for a reservation that nobody uses. None is never. For the controller. The core does not read it."""

    warn_after_s: int | None = 3600
    stop_after_s: int | None = None


class Cluster(Struct, frozen=True, kw_only=True):
    name: str
    state_dir: str
    path: str | None = None
    """The file that this was read from. None for the built-in cluster of one machine."""
    shared_disk: bool = True
    policy: str | None = None
    """The absolute path of a `job_submit.lua`."""
    gpu_spelling: str = "gres/gpu"
    """How the policy reads a GPU, which Slurm has changed twice."""
    gpu_ids: Literal["index", "uuid"] = "index"
    """What CUDA_VISIBLE_DEVICES holds."""
    outside_gpu_use: OutsideGpuUse = OutsideGpuUse()
    idle_gpus: IdleGpus = IdleGpus()
    retention_s: int | None = 7 * 24 * 3600
    """How long an ended job keeps its files. None is for ever."""
    history_s: int | None = None
    """The same for its record."""
    turned_off: tuple[str, ...] = ()
    """The limits that the file states as `off`, which is no oversight."""
    notify: Notify | None = None
    notices: tuple[Route, ...] = ()
    member_notices: MemberNotices = MemberNotices()
    health_check: HealthCheck | None = None
    hosts: tuple[HostConfig, ...] = ()
    partitions: dict[str, Partition] = {}
    roles: dict[str, Role] = {}
    access: Access | None = None
    scheduling: Scheduling = Scheduling()

    @property
    def runs_as_submitter(self) -> bool:
        return self.access is not None and self.access.run_as == "submitter"

    def partition_named(self, names: str | None) -> Partition:
        """The first of a comma list that exists, or else the default one."""
        named = (self.partitions[name] for name in (names or "").split(",") if name in self.partitions)
        return next(named, None) or next((each for each in self.partitions.values() if each.default), Partition())

    def account_of(self, user: str) -> str | None:
        """The account on the hosts for this user's work. None is the controller's own."""
        return user if self.access is not None and self.runs_as_submitter and user != self.access.owner else None
