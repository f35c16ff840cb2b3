"""The part of a cluster that a client needs. It is cached, since parsing the file would take a quarter of a command."""

import os
from contextlib import suppress
from importlib.util import source_hash

import msgspec

from workbench.formats.accounts import user_name
from workbench.formats.locations import cache_folder, cluster_path, default_path, state_home
from workbench.model.cluster import Cluster, HostConfig
from workbench.version import __version__

LARGEST_CACHED_BYTES = 2**20


def outline(cluster: Cluster) -> Cluster:
    """It holds no secret."""
    return Cluster(
        name=cluster.name,
        path=cluster.path,
        state_dir=cluster.state_dir,
        shared_disk=cluster.shared_disk,
        access=cluster.access,
        hosts=tuple(HostConfig(name=each.name, transport=each.transport) for each in cluster.hosts),
    )


def find_outline(path: str | None) -> Cluster:
    """The outline of what `find_cluster` gives, with the same errors."""
    key = _key(cluster_path(path))
    if key is not None and (cached := _recall(key)) is not None:
        return cached
    from workbench.formats.cluster.file import find_cluster

    found = outline(find_cluster(path))
    if key is not None and key == _key(cluster_path(path)):  # Or else it was saved while it was being read.
        _remember(key, found)
    return found


def _key(path: str) -> str | None:
    """A hash of all that the reading of a file depends on. None for a pipe, which can be read only once."""
    with suppress(OSError):
        if os.path.isfile(path) and (status := os.stat(path)).st_size <= LARGEST_CACHED_BYTES:
            program = __version__, os.stat(__file__).st_mtime_ns
            places = path, os.path.realpath(path), os.path.realpath(default_path()), os.path.expanduser("~")
            with open(path, "rb") as file:
                facts = program, places, state_home(), user_name(status.st_uid)
                return source_hash(ascii(facts).encode() + file.read()).hex()
    return None


def _slot(key: str) -> str:
    """One of 16 files, so that the cache needs no clearing."""
    return os.path.join(cache_folder(), f"cluster-{key[0]}.json")


def _recall(key: str) -> Cluster | None:
    with suppress(OSError, ValueError, msgspec.DecodeError), open(_slot(key), "rb") as file:
        # In a cache folder that is shared, another user could name their own controller.
        if os.fstat(file.fileno()).st_uid == os.getuid() and file.readline() == f"{key}\n".encode():
            return msgspec.json.decode(file.read(), type=Cluster)
    return None


def _remember(key: str, cluster: Cluster) -> None:
    """Each file has one writer, and what is half written does not decode."""
    with suppress(OSError):
        os.unlink(_slot(key))
    with suppress(OSError, ValueError):
        os.makedirs(cache_folder(), mode=0o700, exist_ok=True)
        with open(_slot(key), "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.write(f"{key}\n".encode() + msgspec.json.encode(cluster))
