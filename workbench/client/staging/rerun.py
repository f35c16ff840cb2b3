"""A new submission from an old job's request."""

import os
from collections.abc import Mapping, Sequence
from contextlib import closing

from msgspec.structs import replace

from workbench.client.staging.origin import origin_of
from workbench.client.staging.prepared import Progress, Submission
from workbench.client.staging.submission import from_here, with_files, without_secrets
from workbench.formats.job.arrays import parse_array
from workbench.formats.job.reading import JobSpec, read_rerun
from workbench.formats.job.stage import StagePath, is_url, read_stage
from workbench.formats.text.located_values import from_python
from workbench.formats.text.sanitize import plain
from workbench.formats.text.textfile import read_text
from workbench.model.cluster import Cluster
from workbench.model.errors import InputError, Refused, WorkbenchError
from workbench.model.request import INDEX_LOGINS, JobRequest
from workbench.protocol import views

_OF_THAT_TIME = {"at": None, "now": False, "deadline": None, "force": False, "begin": None, "hold": False}


def prepare_rerun(
    past: views.PastJob,
    command: Sequence[str] | str | None,
    flags: Mapping[str, object],
    cluster: Cluster,
    *,
    failed: bool,
    restage: bool,
    dry_run: bool,
    progress: Progress | None,
) -> Submission:
    old = past.request
    if old.terminal or old.instance:
        raise Refused(f"Job {past.id} was a {'shell' if old.terminal else 'service'}, which `rerun` does not repeat.")
    for name in ("array", "grid", "params") if failed else ():
        if flags.get(name) is not None and not (name == "array" and str(flags[name]).startswith("%")):
            raise InputError(f"--failed chooses the tasks, so it cannot be combined with --{name}.")
    request = replace(_failed_part(past) if failed else old, rerun_of=past.id, **_OF_THAT_TIME)
    if flags.get("export") or not old.submitter_env:
        request = replace(request, submitter_env=from_here(request).submitter_env)
    request = replace(request, secret=tuple(name for name in request.secret if name != INDEX_LOGINS))
    spec = read_rerun(request, command, flags)
    if not restage and spec.request.deps and not spec.request.deps.recipe:
        raise InputError("--deps changes the job's files. Add --restage to take today's.")
    if not restage and (image := spec.request.image) and image.kind != "registry" and not image.content:
        raise InputError("--image changes the job's files. Add --restage to take today's.")
    if not restage and spec.request.deps and INDEX_LOGINS in old.secret:
        from workbench.client.staging.environment import logins_for

        secrets = {**spec.secrets, **logins_for(spec.request.deps.source)}
        spec = spec._replace(request=replace(spec.request, secret=tuple(secrets)), secrets=secrets)
    notes = [*spec.notes, *_notes(past, failed)]
    if restage:
        spec = _as_of_today(spec._replace(notes=tuple(notes)))
        submission = with_files(spec, cluster.shared_disk, cluster.state_dir, dry_run, progress)
        if old.staged and submission.request.staged is None:
            raise InputError(f"None of the files of job {past.id} are here any more. Name them with --stage.")
        return submission
    if spec.stage or spec.request.data != old.data:
        raise InputError("--stage, --unpack and --data change the job's files. Add --restage to take today's.")
    if old.staged and past.is_cleared:
        raise Refused(f"The files of job {past.id} were cleared by gc. Add --restage to take today's.")
    has_files = old.staged is not None and not old.staged.only_carries
    if not has_files and spec.request.inputs and not old.inputs:
        raise InputError("With --from the job starts in a sandbox. Add --restage to carry its files there.")
    if not has_files:
        notes.append(f"Job {past.id} staged no files, so this runs on what its folder holds now.")
        spec = spec._replace(request=replace(spec.request, origin=origin_of(_origin_folder(old))))
    elif _has_changed(old, cluster):
        notes.append(f"{_folder(old)} has changed since job {past.id}, whose files this runs. --restage takes today's.")
    return Submission(without_secrets(spec.request, spec.secrets), notes, secrets=spec.secrets)


def _failed_part(past: views.PastJob) -> JobRequest:
    request = past.request
    if not past.unsuccessful:
        raise Refused(f"No task of job {past.id} has failed, timed out or been cancelled. Without --failed, all run.")
    if past.each_host:
        return replace(request, hosts=tuple(past.each_host[at] for each in past.unsuccessful for at in range(*each)))
    if request.array is None:
        if past.is_live:
            raise Refused(f"Job {past.id} has not ended yet.")
        return request
    spans = [range(*each) for each in past.unsuccessful]
    pieces = (
        f"{each[0]}" + f"-{each[-1]}" * (len(each) > 1) + f":{each.step}" * (each.step > 1 < len(each))
        for each in spans
    )
    throttle = f"%{request.array.throttle}" * bool(request.array.throttle)
    return replace(request, array=parse_array(",".join(pieces) + throttle), completes=past.id)


def _notes(past: views.PastJob, failed: bool) -> list[str]:
    if not past.is_live:
        return []
    return [
        f"Job {past.id} has not ended. " + ("Only what has failed so far runs again." if failed else "Both will run.")
    ]


def _origin_folder(request: JobRequest) -> str | None:
    return request.origin.folder if request.origin else request.submit_dir


def _folder(request: JobRequest) -> str:
    return plain(_origin_folder(request) or "")


def _as_of_today(spec: JobSpec) -> JobSpec:
    """With the same things to stage, from the folder that it was submitted in, unless the flags name others."""
    request, origin = spec.request, spec.request.origin
    folder = _origin_folder(request) or os.getcwd()
    if not os.path.isdir(folder):
        raise InputError(f"The job was submitted from {plain(folder)}, which is not here. Submit it anew.")
    stage, notes = tuple(path for path in spec.stage if not path.is_data), spec.notes
    data = [path for path in spec.stage if path.is_data]
    data = data or [StagePath(each.source, each.name, is_data=True) for each in request.data]
    if not stage and origin and origin.stage:
        stage = tuple(StagePath(*each) for each in origin.stage)
    elif not stage and request.staged and origin is None:  # Release 0.1 kept only the sources.
        sources = [
            each if is_url(each) or not each.startswith(folder) else os.path.relpath(each, folder)
            for each in request.staged.sources
        ]
        stage = tuple(
            path for each in sources for path in read_stage(from_python(each, "stage")._replace(folder=folder))
        )
    script = (
        None if request.script is None or isinstance(request.command, str) else os.path.join(folder, request.command[0])
    )
    if script and (not os.path.isfile(script) or "encoding" in request.slurm):
        notes += (f"{plain(script)} cannot be read again, so the old job's text runs.",)
    elif script and (text := read_text(script)) != request.script:
        if _directives(text) != _directives(request.script or ""):
            notes += (
                f"The #SBATCH lines of {plain(script)} have changed, and are not read again. Give flags for that.",
            )
        request = replace(request, script=text)
    secret_files = spec.secret_files | set(origin.secret_files if origin else ())
    request = replace(request, submit_dir=folder, staged=None, data=(), origin=origin_of(folder))
    return spec._replace(request=request, stage=(*stage, *data), notes=notes, secret_files=secret_files)


def _directives(script: str) -> list[str]:
    return [line for line in script.splitlines() if line.startswith("#SBATCH")]


def stale_files_note(past: views.PastJob, cluster: Cluster) -> list[str]:
    """For a job that has just been retried."""
    if not _has_changed(past.request, cluster):
        return []
    return [
        f"{_folder(past.request)} has changed since job {past.id} was submitted, and the retry runs the old files. "
        f"For today's, cancel it and run `workbench rerun {past.id} --failed --restage`."
    ]


def _has_changed(request: JobRequest, cluster: Cluster) -> bool:
    """Whether staging today would give other files. False if that cannot be told from here."""
    if request.deps and request.deps.packages:  # Only the hosts can say which would be carried today.
        return False
    origin, staged = request.origin, request.staged
    if not (origin and staged and os.path.isdir(origin.folder or "")):
        return False
    is_fetched = any(is_url(each.source) for each in request.data)
    if is_fetched or any(is_url(source) or unpack for source, _, unpack, _ in origin.stage):  # Not worth the wait.
        today = origin_of(origin.folder)
        return (today.commit, today.is_dirty) != (origin.commit, origin.is_dirty)
    try:
        spec = _as_of_today(JobSpec(request))
        with closing(with_files(spec, cluster.shared_disk, cluster.state_dir, dry_run=True)) as submission:
            again = submission.request
            return again.staged is None or (again.staged.manifest, again.script) != (staged.manifest, request.script)
    except WorkbenchError:  # Something that was staged then is gone, or too large now.
        return True
