"""Turning a command, a job file and flags into a request, with the files that go with it."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from msgspec.structs import replace

from workbench.api.connection import Connection
from workbench.core.config import Cluster
from workbench.core.request import JobRequest, Staged
from workbench.formats.batchscript import is_batch_script
from workbench.formats.jobfile import SHELL_FIELDS, override, read_job, read_keywords, read_reservation_files
from workbench.formats.nodes import is_utf8
from workbench.formats.plain import plain
from workbench.formats.sbatchoptions import Option
from workbench.formats.stageentries import StagePath, is_url
from workbench.formats.units import format_bytes

if TYPE_CHECKING:
    from workbench.api.capture import Content, Listing
    from workbench.api.gathering import Scratch

DEFAULT_STAGING_LIMIT_BYTES = 100 * 2**20
LOGIN_SHELL = 'exec "${SHELL:-/bin/sh}" -l'

Progress = Callable[[int, int], None]


class Submission(NamedTuple):
    request: JobRequest
    notes: list[str]
    contents: "Sequence[Content]" = ()
    switches: frozenset[str] = frozenset()
    """The options that `sbatch` was given, from whichever source."""
    scratch: "Scratch | None" = None

    def close(self) -> None:
        """Remove what was fetched and unpacked."""
        if self.scratch is not None:
            self.scratch.close()

    def upload(self, connection: Connection, progress: Progress | None = None, token: str = "") -> None:
        """`gc` spares the content until the job with this `token` is submitted."""
        if self.contents:
            from workbench.api.upload import upload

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
        from workbench.formats.sbatch import read_batch

        arguments = [command] if isinstance(command, str) else list(map(str, command or ()))
        batch = read_batch(path, arguments, [], _from_here(JobRequest(command=())))
        submission = _with_files(*override(batch.request, flags), shared_disk, state_dir, dry_run, progress)
        return submission._replace(notes=batch.notes + submission.notes)
    request, stage = read_job(command, path, flags)
    return _with_files(_from_here(request), stage, shared_disk, state_dir, dry_run, progress)


def prepare_shell(command: Sequence[str] | str | None, flags: Mapping[str, object], cluster: Cluster) -> Submission:
    read_keywords(flags, SHELL_FIELDS)  # Refuses the flags that make no sense for a shell.
    request, stage = read_job(command or LOGIN_SHELL, None, flags)
    request = replace(_from_here(request), terminal=True, name=request.name or "shell", requeue=False)
    return _with_files(request, stage, cluster.shared_disk, cluster.state_dir)


def prepare_batch(
    script: str | None, arguments: Sequence[str], options: Sequence[Option], cluster: Cluster, text: str | None = None
) -> Submission:
    """As `sbatch` does it. `text` is a script that came from no file."""
    from workbench.formats.sbatch import read_batch

    batch = read_batch(script, arguments, options, _from_here(JobRequest(command=())), text)
    submission = _with_files(batch.request, (), cluster.shared_disk, cluster.state_dir)
    return submission._replace(notes=batch.notes + submission.notes, switches=batch.switches)


def prepare_reservation(flags: Mapping[str, object], state_dir: str, progress: Progress | None = None) -> Submission:
    request, stage = read_reservation_files(flags)
    return _with_files(request, stage, True, state_dir, progress=progress)


def prepare_instance(
    request: JobRequest, stage: Sequence[StagePath], state_dir: str, dry_run: bool, progress: Progress | None
) -> Submission:
    """It takes nothing from this folder or environment, so that an app is the same wherever it is applied from."""
    submission = _with_files(request, stage, True, state_dir, dry_run, progress)
    if (staged := submission.request.staged) is None:
        return submission
    # Where a checkout lies must not make its files a new version.
    sources = tuple(path.shown if is_url(path.source) else path.lands_at or "." for path in stage)
    return submission._replace(request=replace(submission.request, staged=replace(staged, sources=sources)))


def _from_here(request: JobRequest) -> JobRequest:
    environment = {name: value for name, value in os.environ.items() if is_utf8(name + value)}
    return replace(request, submit_dir=_submit_dir(), submitter_env=environment)


def _with_files(
    request: JobRequest,
    stage: Sequence[StagePath],
    shared_disk: bool,
    state_dir: str | None,
    dry_run: bool = False,
    progress: Progress | None = None,
) -> Submission:
    if not stage and shared_disk:
        return Submission(request, [])
    from workbench.api.gathering import Scratch

    scratch = Scratch()
    try:
        return _Staging(request, shared_disk, state_dir, scratch).prepare(stage, dry_run, progress)
    except BaseException:
        scratch.close()
        raise


def _commands(request: JobRequest) -> list[Sequence[str] | str]:
    """All that may name a file of the submit folder."""
    if request.script is None:
        return [request.command, request.setup or ""]
    words = ["sbatch", str(request.slurm.get("std_in", ""))]
    if not isinstance(request.command, str):
        words += [os.path.relpath(request.command[0]), *request.command[1:]]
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

    def __init__(self, request: JobRequest, shared_disk: bool, state_dir: str | None, scratch: "Scratch") -> None:
        from workbench.api.mentions import find_mentions

        self._request = request
        self._state_dir = state_dir
        self._scratch = scratch
        self._notes: list[str] = []
        self._folder = request.submit_dir and os.path.realpath(request.submit_dir)
        self._named: list[str] = []
        if request.submit_dir is not None and request.workdir is None:
            self._named, absolute = find_mentions(_commands(request), request.submit_dir)
            if absolute and not shared_disk:
                self._notes.append(
                    f"{_some(absolute)} is an absolute path, which the hosts may not have. "
                    "A relative path finds the staged copy."
                )

    def prepare(self, stage: Sequence[StagePath], dry_run: bool, progress: Progress | None) -> Submission:
        from workbench.api.capture import capture

        by_default = not stage
        if by_default and self._named and self._folder:
            stage = [StagePath(self._folder, "")]
        unfetched = [path for path in stage if dry_run and is_url(path.source)]
        if unfetched:
            self._notes.append(f"A dry run does not fetch or count {_some([path.shown for path in unfetched])}.")
        listing = self._list([path for path in stage if path not in unfetched], by_default, progress) if stage else None
        if listing is None:
            return Submission(self._request, self._notes)
        contents = capture(listing.items)
        sizes = [item.size for item in listing.items.values() if item.kind == "file"]
        staged = Staged(contents[-1].hash, len(sizes), sum(sizes), tuple(path.shown for path in stage))
        if by_default:
            self._notes.append(
                f"Staging this folder ({staged.files:,} file{'s' * (staged.files != 1)}, "
                f"{format_bytes(staged.size_bytes)}), because the command names {_some(self._named[:1])}."
            )
        self._note_gaps(listing, by_default)
        return Submission(replace(self._request, staged=staged), self._notes, contents, scratch=self._scratch)

    def _list(self, stage: Sequence[StagePath], by_default: bool, progress: Progress | None) -> "Listing | None":
        from workbench.api.capture import Listing, TooLarge
        from workbench.api.gathering import gather

        home = os.path.realpath(os.path.expanduser("~"))
        if by_default and os.path.commonpath([home, stage[0].source]) == stage[0].source:
            self._note_not_staged("is your home folder" if home == stage[0].source else "holds your home folder")
            return None
        listing = Listing(self._folder, self._state_dir, DEFAULT_STAGING_LIMIT_BYTES if by_default else float("inf"))
        try:
            gather(stage, listing, self._scratch, progress)
        except TooLarge:
            self._note_not_staged("holds 100 MB or more that no .gitignore leaves out")
            return None
        return listing

    def _note_not_staged(self, cause: str) -> None:
        self._notes.append(
            f"The command names {_some(self._named[:1])}, but this folder is not staged, because it {cause}. "
            "Name what the job needs with --stage."
        )

    def _note_gaps(self, listing: "Listing", by_default: bool) -> None:
        if missing := [path for path in self._named if path not in listing.items]:
            self._notes.append(
                f"Named by the command, but not staged: {_some(missing)}. Add it with --stage if needed."
            )
        if listing.ignored and not by_default:
            self._notes.append(f"Left out by .gitignore: {_some(listing.ignored)}.")
        if listing.special:
            self._notes.append(f"Left out, as sockets, pipes and devices cannot be staged: {_some(listing.special)}.")
        if links := listing.links_leading_out():
            self._notes.append(f"Staged as links, without what they point to: {_some(links)}.")


def _some(paths: Sequence[str]) -> str:
    return ", ".join(map(plain, paths[:3])) + (f" and {len(paths) - 3:,} more" if len(paths) > 3 else "")
