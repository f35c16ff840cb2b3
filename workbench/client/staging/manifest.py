"""Bringing stage entries of every kind into one listing: paths as they are, URLs fetched, archives unpacked."""

import os
import shutil
import tempfile
import weakref
from collections.abc import Callable, Sequence

from workbench.client.staging.snapshot import Listing
from workbench.formats.job.stage import StagePath, is_url
from workbench.model.errors import Refused


class Scratch:
    """Holds fetched and unpacked files until they are uploaded. Nothing is made on disk until it is needed."""

    def __init__(self) -> None:
        self._removals: list[Callable[[], object]] = []

    def new_folder(self) -> str:
        try:
            folder = tempfile.mkdtemp(prefix="workbench-stage-")
        except OSError as error:
            raise Refused(f"Cannot make a temporary folder: {error.strerror}. Set TMPDIR to another place.") from None
        self._removals.append(weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True))
        return folder

    def close(self) -> None:
        for remove in self._removals:
            remove()


def gather(
    stage: Sequence[StagePath], listing: Listing, scratch: Scratch, progress: Callable[[int, int], None] | None = None
) -> None:
    """Add every entry to `listing`, which is good until `scratch` is closed."""
    for entry in sorted(stage, key=lambda entry: is_url(entry.source)):  # A local mistake should not cost a download.
        source = entry.source
        if is_url(source):
            from workbench.client.staging.urls import fetch

            source = os.path.join(scratch.new_folder(), "fetched")
            fetch(entry.source, source, progress)
            os.chmod(source, 0o644)
            listing.origins[source] = entry.shown
        if entry.unpack:
            from workbench.client.staging.archives import unpack

            items = unpack(source, entry.name, entry.shown, scratch.new_folder())
            listing.origins |= dict.fromkeys((item.source for item in items.values()), entry.shown)
            listing.add_items(entry.lands_at, items, entry.shown)
        else:
            listing.add(entry._replace(source=source))
