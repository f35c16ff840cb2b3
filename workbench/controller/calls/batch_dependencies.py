"""What Slurm makes of a batch script's `--dependency`, where that differs from our own rule."""

from msgspec.structs import replace

from workbench.controller.lookup import Records
from workbench.formats.slurm import gang_arrays
from workbench.model.errors import Refused
from workbench.model.request import Dependency, JobRequest


def as_slurm_reads(records: Records, request: JobRequest) -> tuple[JobRequest, list[str]]:
    """A job that does not exist has as good as ended. An array's id stands for all the jobs that it consists of."""
    if request.script is None or not request.after:
        return request, []
    after: list[Dependency] = []
    unknown = []
    for dependency in request.after:
        try:
            place = gang_arrays.place_of(records.job(dependency.job).request)
        except Refused:
            place = None
            if dependency.kind in ("started", "ended"):
                unknown.append(dependency.job)
                continue
        if place is None or place.array_job != dependency.job:
            after.append(dependency)
        elif dependency.kind == "not_ok" or request.after_any_one:
            raise Refused(
                f"The tasks of array {dependency.job} have several hosts, so afternotok and '?' cannot name it."
            )
        else:
            after += [replace(dependency, job=each) for each in place.jobs]
    notes = [f"There is no job {each}, so this one does not wait for it." for each in unknown]
    return replace(request, after=() if unknown and request.after_any_one else tuple(after)), notes
