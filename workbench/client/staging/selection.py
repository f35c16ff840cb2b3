"""Which files go with a job."""

import os
from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING

from msgspec.structs import replace

from workbench.client.staging.prepared import Progress, Submission
from workbench.formats.job.reading import JobSpec
from workbench.formats.job.stage import StagePath, is_url, is_within
from workbench.formats.text.sanitize import plain
from workbench.formats.text.units import format_bytes
from workbench.model.errors import InputError
from workbench.model.request import JobRequest, Staged

if TYPE_CHECKING:
    from workbench.client.staging.datasets import Captured
    from workbench.client.staging.manifest import Scratch
    from workbench.client.staging.snapshot import Listing

DEFAULT_STAGING_LIMIT_BYTES = 100 * 2**20


class Staging:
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
