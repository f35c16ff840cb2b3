"""Content that travels with a job but does not land in its sandbox: tools, recipes, packages and images."""

import os
from collections.abc import Callable, Mapping, Sequence

import msgspec
from msgspec.structs import replace

from workbench.client.staging.snapshot import Content, Listing, capture
from workbench.formats.job.stage import StagePath
from workbench.model.request import JobRequest, Staged


def bundle(
    files: Mapping[str, str], texts: Mapping[str, bytes] = {}, progress: Callable[[int, int], None] | None = None
) -> list[Content]:
    """Both are by name. The manifest comes last."""
    listing = Listing(None, None)
    for name, path in files.items():
        listing.add(StagePath(os.path.realpath(path), name))
    *contents, manifest = capture(listing.items, progress)
    written = {name: Content.of(data) for name, data in texts.items()}
    entries = [{"path": name, "kind": "file", "hash": each.hash, "size": each.size} for name, each in written.items()]
    return [*contents, *written.values(), _extended(manifest, entries)]


def carry(
    request: JobRequest, contents: Sequence[Content], bundles: Sequence[Sequence[Content]]
) -> tuple[JobRequest, list[Content]]:
    """Name each in the job's manifest, so that it is sent, kept and cleared with the job's files."""
    *own, manifest = contents or [Content.of(b"[]")]
    manifest = _extended(manifest, [{"kind": "carried", "hash": each[-1].hash} for each in bundles])
    staged = replace(
        request.staged or Staged(manifest.hash, 0, 0, only_carries=not request.inputs), manifest=manifest.hash
    )
    return replace(request, staged=staged), [*own, *(content for each in bundles for content in each), manifest]


def _extended(manifest: Content, entries: Sequence[object]) -> Content:
    assert isinstance(manifest.source, bytes)
    return Content.of(msgspec.json.encode([*msgspec.json.decode(manifest.source, type=list[msgspec.Raw]), *entries]))
