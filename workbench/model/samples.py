"""What a task was measured to use. None stands for what nobody measured."""

from msgspec import Struct, field

from workbench.model.series import Series


class Used(Struct, frozen=True, omit_defaults=True, gc=False):
    cpu_s: float | None = None
    peak_mem_mb: int | None = None
    gpu_utilisation: float | None = None
    """The mean over time and over its GPUs, in per cent."""
    peak_gpu_mem_mb: int | None = None
    """On the fullest of its GPUs."""


class Point(Struct, frozen=True, array_like=True, gc=False):
    """Means of load and peaks of memory, since the point before."""

    at: int
    cpus: float | None
    mem_mb: int | None
    gpu_utilisation: float | None
    gpu_mem_mb: int | None

    def merged(self, later: "Point", weight: float) -> "Point":
        return Point(
            later.at,
            _mean(self.cpus, later.cpus, weight),
            peak(self.mem_mb, later.mem_mb),
            _mean(self.gpu_utilisation, later.gpu_utilisation, weight),
            peak(self.gpu_mem_mb, later.gpu_mem_mb),
        )

    def rounded(self) -> "Point":
        cpus, load = self.cpus and round(self.cpus, 2), self.gpu_utilisation and round(self.gpu_utilisation, 1)
        return Point(self.at, cpus, self.mem_mb, load, self.gpu_mem_mb)


class Samples(Struct, omit_defaults=True):
    """Of one attempt."""

    attempt: int
    cpu_s: float | None = None
    peak_mem_mb: int | None = None
    gpu_load_sum: int = 0
    gpu_readings: int = 0
    peak_gpu_mem_mb: int | None = None
    history: Series[Point] = field(default_factory=Series)

    @property
    def used(self) -> Used:
        load = round(self.gpu_load_sum / self.gpu_readings, 1) if self.gpu_readings else None
        return Used(self.cpu_s, self.peak_mem_mb, load, self.peak_gpu_mem_mb)


def peak(one: int | None, other: int | None) -> int | None:
    return other if one is None else one if other is None else max(one, other)


def _mean(earlier: float | None, later: float | None, weight: float) -> float | None:
    return later if earlier is None else earlier if later is None else earlier + (later - earlier) * weight
