"""Turning a command, a job file and flags into a request, with the files that go with it."""

import os
import resource
import sys
import threading
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from msgspec.structs import replace

from workbench.client.staging.origin import origin_of
from workbench.client.staging.prepared import Progress, Submission
from workbench.client.staging.selection import Staging
from workbench.formats.job.options import OPTIONS, SHELL_OPTIONS
from workbench.formats.job.reading import JobSpec, override, read_job, read_keywords, read_reservation_files
from workbench.formats.job.stage import StagePath, is_url
from workbench.formats.job.variables import holds_a_secret
from workbench.formats.slurm.sbatch_options import Option
from workbench.formats.slurm.script import is_batch_script
from workbench.formats.text.located_values import is_utf8
from workbench.model.cluster import Cluster
from workbench.model.request import INDEX_LOGINS, Deps, JobRequest

if TYPE_CHECKING:
    from workbench.slurm_commands.allocation import Allocation


_READING_UMASK = threading.Lock()
IMAGE_SHELL = 'exec "$(command -v bash || echo /bin/sh)"'
PLAIN_SHELL = 'exec "${SHELL:-/bin/sh}"'
LOGIN_SHELL = f"{PLAIN_SHELL} -l"


def prepare_submission(
    command: Sequence[str] | str | None,
    file: str | os.PathLike[str] | None,
    flags: Mapping[str, object],
    *,
    shared_disk: bool,
    state_dir: str | None = None,
    dry_run: bool = False,
    progress: Progress | None = None,
) -> Submission:
    """`state_dir` is never staged, even if it lies in a staged folder. A dry run fetches nothing."""
    path = None if file is None else os.path.expanduser(file)
    if path is not None and is_batch_script(path):
        from workbench.formats.slurm.sbatch import read_batch

        arguments = [command] if isinstance(command, str) else list(map(str, command or ()))
        batch = read_batch(path, arguments, [], from_here(JobRequest(command=())))
        submission = with_files(override(_with_limits(batch.request), flags), shared_disk, state_dir, dry_run, progress)
        return submission._replace(notes=batch.notes + submission.notes)
    spec = read_job(command, path, flags, OPTIONS)
    return with_files(spec._replace(request=from_here(spec.request)), shared_disk, state_dir, dry_run, progress)


def prepare_shell(
    command: Sequence[str] | str | None, flags: Mapping[str, object], cluster: Cluster, *, keep: bool = False
) -> Submission:
    read_keywords(flags, SHELL_OPTIONS)  # Refuses the flags that make no sense for a shell.
    spec = read_job(command or LOGIN_SHELL, None, flags, SHELL_OPTIONS)
    request = replace(
        from_here(spec.request), terminal=True, keep=keep, name=spec.request.name or "shell", requeue=False
    )
    if (request.deps or request.image) and not command:  # A profile would put its own PATH in place of theirs.
        request = replace(request, command=IMAGE_SHELL if request.image else PLAIN_SHELL)
    return with_files(spec._replace(request=request), cluster.shared_disk, cluster.state_dir)


def prepare_batch(
    script: str | None, arguments: Sequence[str], options: Sequence[Option], cluster: Cluster, text: str | None = None
) -> Submission:
    """As `sbatch` does it. `text` is a script that came from no file."""
    from workbench.formats.slurm.sbatch import read_batch

    batch = read_batch(script, arguments, options, from_here(JobRequest(command=())), text)
    spec = override(_with_limits(batch.request), {"no_defaults": "no-defaults" in batch.switches})
    submission = with_files(spec, cluster.shared_disk, cluster.state_dir)
    return submission._replace(notes=batch.notes + submission.notes, switches=batch.switches)


def prepare_allocation(asked: "Allocation", cluster: Cluster) -> Submission:
    """As `srun` and `salloc` do it."""
    from workbench.formats.slurm.sbatch import read_batch

    base = from_here(JobRequest(command=()))
    batch = read_batch(None, asked.command, asked.options, base, asked.script, variables=asked.variables)
    request = replace(_with_limits(batch.request), terminal=asked.has_terminal, requeue=False, now=asked.is_immediate)
    submission = with_files(JobSpec(request), cluster.shared_disk, cluster.state_dir)
    return submission._replace(notes=batch.notes + submission.notes, switches=batch.switches)


def prepare_reservation(flags: Mapping[str, object], state_dir: str, progress: Progress | None = None) -> Submission:
    return with_files(read_reservation_files(flags), True, state_dir, progress=progress)


def prepare_instance(
    request: JobRequest, stage: Sequence[StagePath], state_dir: str, dry_run: bool, progress: Progress | None
) -> Submission:
    """It takes nothing from this folder or environment, so that an app is the same wherever it is applied from."""
    submission = with_files(JobSpec(request, tuple(stage)), True, state_dir, dry_run, progress)
    if (staged := submission.request.staged) is None:
        return submission
    # Where a checkout lies must not make its files a new version.
    sources = tuple(path.shown if is_url(path.source) else path.lands_at or "." for path in stage)
    return submission._replace(request=replace(submission.request, staged=replace(staged, sources=sources)))


def from_here(request: JobRequest) -> JobRequest:
    environment = {name: value for name, value in os.environ.items() if is_utf8(name + value)}
    folder = _submit_dir()
    return replace(request, submit_dir=folder, submitter_env=environment, origin=origin_of(folder))


def _with_limits(request: JobRequest) -> JobRequest:
    """A batch script gets this process's umask and soft limits. Another system's limits would mean little."""
    from workbench.formats.slurm.sbatch import LIMITS

    wanted = str(request.slurm.get("propagate", "ALL" if sys.platform == "linux" else "NONE")).split(",")
    names = [name for name in LIMITS if name in wanted or "ALL" in wanted]
    softs = {name: resource.getrlimit(getattr(resource, f"RLIMIT_{name}"))[0] for name in names}
    limits = ",".join(f"{name}={-1 if soft == resource.RLIM_INFINITY else soft}" for name, soft in softs.items())
    with _READING_UMASK:  # There is no portable way to read it without setting it.
        os.umask(umask := os.umask(0o077))
    return replace(request, slurm=request.slurm | {"umask": f"{umask:04o}"} | ({"limits": limits} if limits else {}))


def with_files(
    spec: JobSpec, shared_disk: bool, state_dir: str | None, dry_run: bool = False, progress: Progress | None = None
) -> Submission:
    spec = spec._replace(request=without_secrets(spec.request, spec.secrets))
    if (image := spec.request.image) is not None and image.kind != "registry":
        from workbench.client.staging.carried import bundle

        contents = bundle({"image": image.name}, progress=progress)
        spec = spec._replace(request=replace(spec.request, image=replace(image, content=contents[-1].hash)))
        # It must not also travel as a file of the folder that it lies in.
        spec = spec._replace(carried_files=frozenset([os.path.realpath(image.name)]))
        return _with_own_files(spec, shared_disk, state_dir, dry_run, progress).carrying([contents])
    if spec.request.deps is None:
        return _with_own_files(spec, shared_disk, state_dir, dry_run, progress)
    from workbench.client.staging.environment import read_environment

    environment = read_environment(source := spec.request.deps.source)
    roots = tuple(root for project in environment.needs.projects.values() for root in project.import_roots)
    spec = spec._replace(request=replace(spec.request, deps=Deps(source, import_path=roots)))
    submission = _with_own_files(spec, shared_disk, state_dir, dry_run, progress)
    return submission._replace(
        request=environment.added_to(submission.request),
        environment=environment,
        notes=submission.notes + environment.needs.notes,
        secrets={**submission.secrets, INDEX_LOGINS: environment.logins} if environment.logins else submission.secrets,
    ).carrying(list(environment.bundles.values()))


def _with_own_files(
    spec: JobSpec, shared_disk: bool, state_dir: str | None, dry_run: bool, progress: Progress | None
) -> Submission:
    if not spec.stage and not spec.request.inputs and shared_disk:
        return Submission(spec.request, list(spec.notes), secrets=spec.secrets)
    from workbench.client.staging.manifest import Scratch

    scratch = Scratch()
    try:
        return Staging(spec, shared_disk, state_dir, scratch).prepare(dry_run, progress)._replace(secrets=spec.secrets)
    except BaseException:
        scratch.close()
        raise


def without_secrets(request: JobRequest, secrets: Mapping[str, str]) -> JobRequest:
    """The submitter's environment may be stored."""
    harmless = {
        name: value
        for name, value in request.submitter_env.items()
        if name not in secrets and not holds_a_secret(value, secrets.values())
    }
    return replace(request, submitter_env=harmless)


def _submit_dir() -> str | None:
    """As the shell spells it: /home/ada is often valid on every host where the path behind the link is not."""
    try:
        folder = os.getcwd()
    except FileNotFoundError:
        return None
    spelt = os.environ.get("PWD", "")
    if spelt == os.path.abspath(spelt) and os.path.realpath(spelt) == folder:
        folder = spelt
    return folder if is_utf8(folder) else None
