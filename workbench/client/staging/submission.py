"""Turning a command, a job file and flags into a request, with the files that go with it."""

import os
import resource
import sys
import threading
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from msgspec.structs import replace

from workbench.client.connection.connection import Connection
from workbench.client.staging.origin import origin_of
from workbench.formats.job.options import OPTIONS, SHELL_OPTIONS
from workbench.formats.job.reading import JobSpec, override, read_job, read_keywords, read_reservation_files
from workbench.formats.job.stage import StagePath, is_url, is_within
from workbench.formats.job.variables import holds_a_secret
from workbench.formats.slurm.sbatch_options import Option
from workbench.formats.slurm.script import is_batch_script
from workbench.formats.text.located_values import is_utf8
from workbench.formats.text.sanitize import plain
from workbench.formats.text.units import format_bytes
from workbench.model.cluster import Cluster
from workbench.model.errors import InputError
from workbench.model.request import INDEX_LOGINS, Deps, JobRequest, Staged
from workbench.protocol.calls import OfflineHosts

if TYPE_CHECKING:
    from workbench.client.staging.datasets import Captured
    from workbench.client.staging.environment import Environment
    from workbench.client.staging.manifest import Scratch
    from workbench.client.staging.snapshot import Content, Item, Listing
    from workbench.slurm_commands.allocation import Allocation

DEFAULT_STAGING_LIMIT_BYTES = 100 * 2**20

_READING_UMASK = threading.Lock()
IMAGE_SHELL = 'exec "$(command -v bash || echo /bin/sh)"'
PLAIN_SHELL = 'exec "${SHELL:-/bin/sh}"'
LOGIN_SHELL = f"{PLAIN_SHELL} -l"

Progress = Callable[[int, int], None]


class Submission(NamedTuple):
    request: JobRequest
    notes: list[str]
    contents: "Sequence[Content]" = ()
    switches: frozenset[str] = frozenset()
    """The options that `sbatch` was given, from whichever source."""
    scratch: "Scratch | None" = None
    secrets: Mapping[str, str] = {}
    items: "Mapping[str, Item]" = {}
    """What is staged, by path."""
    environment: "Environment | None" = None

    def with_packages(self, connection: Connection, progress: Progress | None) -> "Submission":
        """Add those of its environment, for the hosts that have no route to an index."""
        if self.environment is None or self.request.deps is None or self.environment.needs.is_conda:
            return self
        offline = connection.call(
            OfflineHosts(self.environment.routes(), self.request.hosts, self.request.env.get("UV_OFFLINE", ""))
        )
        if not offline:
            return self
        from workbench.client.staging.offline import get_packages

        bundles, notes = get_packages(self.environment, offline, progress)
        deps = replace(self.request.deps, packages={platform: each[-1].hash for platform, each in bundles.items()})
        changed = self._replace(request=replace(self.request, deps=deps), notes=self.notes + notes)
        return changed.carrying(list({each[-1].hash: each for each in bundles.values()}.values()))

    def carrying(self, bundles: "Sequence[Sequence[Content]]") -> "Submission":
        from workbench.client.staging.carried import carry

        request, contents = carry(self.request, self.contents, bundles)
        return self._replace(request=request, contents=contents)

    def close(self) -> None:
        """Remove what was fetched and unpacked."""
        if self.scratch is not None:
            self.scratch.close()

    def upload(self, connection: Connection, progress: Progress | None = None, token: str = "") -> None:
        """`gc` spares the content until the job with this `token` is submitted."""
        if self.contents:
            from workbench.client.staging.upload import upload

            upload(connection, self.contents, progress, token)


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
        return _Staging(spec, shared_disk, state_dir, scratch).prepare(dry_run, progress)._replace(secrets=spec.secrets)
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


def _commands(request: JobRequest) -> list[Sequence[str] | str]:
    """All that may name a file of the submit folder."""
    if request.script is None:
        return [request.command, request.setup or ""]
    words = ["sbatch", str(request.slurm.get("std_in", ""))]
    if not isinstance(request.command, str):
        words += [
            os.path.relpath(os.path.join(request.submit_dir or "", request.command[0]), request.submit_dir),
            *request.command[1:],
        ]
    return [list(filter(None, words)), request.script, request.setup or ""]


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


class _Staging:
    """Decides what is staged, and says so wherever the submitter might be surprised."""

    def __init__(self, spec: JobSpec, shared_disk: bool, state_dir: str | None, scratch: "Scratch") -> None:
        from workbench.client.staging.referenced_files import find_references

        self._spec, request = spec, spec.request
        self._state_dir = state_dir
        self._scratch = scratch
        self._shared_disk = shared_disk
        self._notes = list(spec.notes)
        self._folder = request.submit_dir and os.path.realpath(request.submit_dir)
        self._data = [path for path in spec.stage if path.is_data]
        self._named: list[str] = []
        if request.submit_dir is not None and request.workdir is None:
            self._named, absolute = find_references(_commands(request), request.submit_dir)
            self._named = [
                path for path in self._named if not any(is_within(path, each.lands_at) for each in self._data)
            ]
            if absolute and not shared_disk:
                self._notes.append(
                    f"{_some(absolute)} is an absolute path, which the hosts may not have. "
                    "A relative path finds the staged copy."
                )

    def prepare(self, dry_run: bool, progress: Progress | None) -> Submission:
        from workbench.client.staging.manifest import gather
        from workbench.client.staging.snapshot import Listing, capture

        stage, request = [path for path in self._spec.stage if not path.is_data], self._spec.request
        unfetched = [path for path in self._spec.stage if dry_run and is_url(path.source)]
        if unfetched:
            self._notes.append(f"A dry run does not fetch or count {_some([path.shown for path in unfetched])}.")
        listing = Listing(self._folder, self._state_dir, self._spec.secret_files, data=self._data)
        gather([path for path in stage if path not in unfetched], listing, self._scratch, progress)
        sources = [path.shown for path in stage]
        cause = self._why_the_folder(listing) if all(path.is_data for path in unfetched) else None
        if self._folder and cause and self._add_folder(listing, self._folder, cause):
            sources.insert(0, self._folder)
        if request.deps is not None and (self._spec.stage or request.inputs or not self._shared_disk):
            places = self._add_projects(listing, request.deps.import_path, sources)
            request = replace(request, deps=replace(request.deps, import_path=places))
        if not sources and not self._data:
            return Submission(request, self._notes)
        data = self._capture_data([path for path in self._data if path not in unfetched], listing, progress)
        contents = capture(listing.items, progress, [each.entry for each in data])
        contents[:0] = (content for each in data for content in each.contents)
        files, size = _count(listing)
        staged = Staged(contents[-1].hash, files, size + sum(each.dataset.size_bytes for each in data), tuple(sources))
        request = replace(request, data=tuple(each.dataset for each in data))
        self._note_gaps(listing)
        if request.origin is not None:
            named = tuple((path.shown, path.lands_at, path.unpack, path.executable) for path in stage)
            origin = replace(request.origin, stage=named, secret_files=tuple(sorted(self._spec.secret_files)))
            request = replace(request, origin=origin)
        return Submission(
            replace(request, staged=staged), self._notes, contents, scratch=self._scratch, items=listing.items
        )

    def _capture_data(self, paths: list[StagePath], listing: "Listing", progress: Progress | None) -> "list[Captured]":
        if not paths:
            return []
        from workbench.client.staging.datasets import capture_dataset

        if self._spec.request.workdir is not None:
            self._notes.append("With --workdir the job does not start beside its data. It is in $WORKBENCH_SANDBOX.")
        for path in paths:
            name = path.lands_at
            while name:
                if (item := listing.items.get(name)) and (name == path.lands_at or item.kind != "folder"):
                    raise InputError(
                        f"{plain(listing.origins.get(item.source, item.source))} is staged as {plain(name)}, where the "
                        f"data {plain(path.shown)} is to be. Leave it out, or name the data, as in PATH:NAME."
                    )
                name = os.path.dirname(name)
        data = [
            capture_dataset(path, self._state_dir, self._spec.secret_files, self._scratch, progress) for path in paths
        ]
        for each in data:
            name, own = each.dataset.name, each.listing
            listing.secret += [os.path.join(name, path) for path in own.secret]
            listing.special += [os.path.join(name, path) for path in own.special]
            if links := [os.path.join(name, path) for path in own.links_leading_out()]:
                self._notes.append(f"In the data as links, without what they point to: {_some(links)}.")
        if listing.hidden:
            self._notes.append(f"Not staged, because --data takes its place: {_some(listing.hidden)}.")
        return data

    def _add_projects(self, listing: "Listing", roots: Sequence[str], sources: list[str]) -> tuple[str, ...]:
        """Stage the folders of the user's own packages that are not staged yet. Return where each is in the sandbox."""
        folders = [each for each in self._spec.stage if not (each.unpack or each.is_data)]
        places = {os.path.realpath(each.source): each.lands_at for each in folders}
        if self._folder in sources:
            places.setdefault(self._folder, "")
        for root in sorted(roots):
            if outer := next((each for each in places if is_within(root, each)), None):
                places[root] = os.path.normpath(os.path.join(places[outer], os.path.relpath(root, outer)))
                continue
            is_here = self._folder is not None and is_within(root, self._folder)
            places[root] = root[len(self._folder or "") + 1 :] if is_here else f".projects/{len(places)}"
            self._add_project(listing, StagePath(root, places[root]))
            sources.append(root)
        return tuple(places[root] for root in roots)

    def _add_project(self, listing: "Listing", path: StagePath) -> None:
        from workbench.client.staging.snapshot import TooLarge

        name = f"project {plain(path.source)}"
        if is_within(os.path.realpath(os.path.expanduser("~")), path.source):
            raise InputError(
                f"The {name} is not staged, because it holds your home folder. Give it a folder of its own."
            )
        code = self._listing_beside(listing)
        try:
            code.add(path)
        except TooLarge:
            raise InputError(
                f"The {name} holds 100 MB or more that Git does not ignore, such as {_heaviest(code)}. "
                "Give that with --data or list it in .gitignore, or take it all with --stage."
            ) from None
        self._notes.append(f"Staging the {name} ({_take_in(listing, code)}).")

    def _listing_beside(self, listing: "Listing") -> "Listing":
        from workbench.client.staging.snapshot import Item, Listing

        limit = DEFAULT_STAGING_LIMIT_BYTES
        here = (path for path in self._spec.carried_files if self._folder and is_within(path, self._folder))
        carried = {os.path.relpath(path, self._folder): Item(path, "file", 0, 0) for path in here}
        taken = carried | listing.items if carried else listing.items
        return Listing(self._folder, self._state_dir, self._spec.secret_files, limit, taken, self._data)

    def _why_the_folder(self, listing: "Listing") -> str | None:
        """Why the submit folder is needed, although it was not named."""
        request = self._spec.request
        if self._lacks_the_script(listing):
            return f"command names {_some(self._named[:1])}"
        names_files = request.workdir or len(self._spec.stage) > len(self._data)
        is_shell = request.terminal and request.script is None
        if is_shell and (request.deps or self._spec.has_defaults) and not names_files and not self._shared_disk:
            return "shell opens in a project"
        return None

    def _lacks_the_script(self, listing: "Listing") -> bool:
        """The first path that a command names is its script. Later ones may well be outputs of an earlier run."""
        has_folder = any(
            not path.lands_at and os.path.realpath(path.source) == self._folder for path in self._spec.stage
        )
        return bool(self._named) and self._named[0] not in listing.items and not has_folder

    def _add_folder(self, listing: "Listing", folder: str, need: str) -> bool:
        from workbench.client.staging.snapshot import TooLarge

        home = os.path.realpath(os.path.expanduser("~"))
        if os.path.commonpath([home, folder]) == folder:
            self._notes.append(
                f"The {need}, but this folder is not staged, because it "
                f"{'is' if home == folder else 'holds'} your home folder. Name what the job needs with --stage."
            )
            return False
        code = self._listing_beside(listing)
        try:
            code.add(StagePath(folder, ""))
        except TooLarge:
            cause = f"this folder holds 100 MB or more that Git does not ignore, such as {_heaviest(code)}"
            advice = (
                "Give that with --data or list it in .gitignore, name what the job needs with --stage, "
                "or take it all with `--stage .`"
            )
            if len(self._spec.stage) == len(self._data):
                raise InputError(f"The {need}, but {cause}. {advice}") from None
            self._notes.append(f"The {need}, which is not staged, because {cause}. {advice}")
            return False
        self._notes.append(f"Staging this folder ({_take_in(listing, code)}), because the {need}.")
        return True

    def _note_gaps(self, listing: "Listing") -> None:
        if missing := [path for path in self._named if path not in listing.items]:
            self._notes.append(
                f"Named by the command, but not staged: {_some(missing)}. Add it with --stage if needed."
            )
        if ignored := [path for path in listing.ignored if path not in listing.items]:
            self._notes.append(f"Left out by .gitignore: {_some(ignored)}.")
        if listing.secret:
            self._notes.append(f"Left out, as it holds a secret: {_some(listing.secret)}. The job has its variables.")
        if listing.special:
            self._notes.append(f"Left out, as sockets, pipes and devices cannot be staged: {_some(listing.special)}.")
        if links := listing.links_leading_out():
            self._notes.append(f"Staged as links, without what they point to: {_some(links)}.")


def _take_in(listing: "Listing", more: "Listing") -> str:
    """Return how much that is."""
    listing.items = more.items | listing.items
    listing.special += more.special
    listing.secret += more.secret
    listing.hidden += more.hidden
    files, size = _count(more)
    return f"{files:,} file{'s' * (files != 1)}, {format_bytes(size)}"


def _count(listing: "Listing") -> tuple[int, int]:
    sizes = [item.size for item in listing.items.values() if item.kind == "file"]
    return len(sizes), sum(sizes)


def _heaviest(listing: "Listing") -> str:
    """The file that makes up most of the listing, or else its largest folder."""
    path, item = max(listing.items.items(), key=lambda each: each[1].size)
    if 2 * item.size >= _count(listing)[1]:
        return f"{plain(path)} ({format_bytes(item.size)})"
    sizes = Counter[str]()
    for path, item in listing.items.items():
        sizes["".join(path.partition("/")[:2])] += item.size
    [(path, size)] = sizes.most_common(1)
    return f"{plain(path)} ({format_bytes(size)}{' or more' * path.endswith('/')})"


def _some(paths: Sequence[str]) -> str:
    return ", ".join(map(plain, paths[:3])) + (f" and {len(paths) - 3:,} more" if len(paths) > 3 else "")
