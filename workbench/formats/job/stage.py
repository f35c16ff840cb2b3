"""What `stage`, `unpack` and `data` name: a path, a URL, or a mapping that also says where it lands and how."""

import os
import re
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from workbench.formats.text.located_values import Node, is_utf8, suggest
from workbench.formats.text.sanitize import plain, quoted
from workbench.model.request import MOST_DATASETS

SCHEMES = ("http", "https", "s3", "hdfs", "file")
ARCHIVE_SUFFIXES = (".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tbz2", ".tar.xz", ".txz", ".zip", ".gz")


class StagePath(NamedTuple):
    source: str
    """An absolute path on this machine, or a URL, which may hold credentials."""
    lands_at: str
    """Its path in the sandbox, or the folder that it is unpacked into. Empty for the sandbox itself."""
    unpack: bool = False
    executable: bool = False
    is_data: bool = False

    @property
    def shown(self) -> str:
        """The source as it may be stored and printed."""
        return public_url(self.source) if is_url(self.source) else self.source

    @property
    def name(self) -> str:
        return os.path.basename(unquote(self.shown) if is_url(self.source) else self.source)


def is_url(text: str) -> bool:
    return re.match(r"[A-Za-z][A-Za-z0-9+.-]*://", text) is not None


def public_url(url: str) -> str:
    """Without the user, password, query and fragment, any of which may be a secret."""
    scheme, _, rest = url.partition("://")
    authority = re.split(r"[/?#]", rest)[0]
    if "@" in authority:
        rest = rest[authority.rindex("@") + 1 :]
    return f"{scheme}://{re.split(r'[?#]', rest)[0]}"


def read_stage(node: Node, *, unpack: bool = False) -> tuple[StagePath, ...]:
    return tuple(dict.fromkeys(_entry(entry, unpack) for entry in node.one_or_more()))


def read_unpack(node: Node) -> tuple[StagePath, ...]:
    return read_stage(node, unpack=True)


def read_data(node: Node) -> tuple[StagePath, ...]:
    paths: dict[str, StagePath] = {}
    for entry in node.one_or_more():
        if not isinstance(entry.value, dict):
            source, name = _split_name(entry)
            keys = {"source": entry._replace(value=source)} | ({"to": entry._replace(value=name)} if name else {})
        else:
            keys = entry.fields(("source", "to"))
        path = _entry(entry._replace(value=keys), False)._replace(is_data=True)
        if not path.lands_at:
            raise entry.error(f"data cannot be the whole sandbox. Give it a name, as in {plain(path.shown)}:data.")
        for other in paths.values():
            if other != path and (is_within(path.lands_at, other.lands_at) or is_within(other.lands_at, path.lands_at)):
                both = f"{plain(other.shown)} and {plain(path.shown)}"
                raise entry.error(f"{both} would overlap in the sandbox. Name one of them, as in PATH:NAME.")
        paths[path.lands_at] = path
        if len(paths) > MOST_DATASETS:
            raise node.error(f"a job may have {MOST_DATASETS} at most. Name the folder that holds them.")
    return tuple(paths.values())


def is_within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(f"{folder}/")


def _split_name(entry: Node) -> tuple[str, str]:
    """A colon in a path that exists, or in a URL's host or query, belongs to it."""
    text = entry.word()
    source, _, name = text.rpartition(":")
    if is_url(text.strip()):
        is_named = "/" in source.partition("://")[2] and "?" not in source
    else:
        is_named = bool(source) and not os.path.lexists(entry.path())
    if is_named and not name.strip():
        raise entry.error("the name after the colon is missing, as in /sets/mnist:data.")
    return (source, name.strip()) if is_named else (text, "")


def _entry(entry: Node, unpack: bool) -> StagePath:
    keys = (
        entry.fields(("source", "to", "unpack", "executable")) if isinstance(entry.value, dict) else {"source": entry}
    )
    if "source" not in keys:
        raise entry.error("this needs a `source`, as in {source: fit.sh, to: bin/fit, executable: true}.")
    path = _source(keys["source"])._replace(
        unpack=keys["unpack"].boolean() if "unpack" in keys else unpack,
        executable="executable" in keys and keys["executable"].boolean(),
    )
    is_folder = os.path.isdir(path.source)
    if path.executable and (path.unpack or is_folder):
        raise entry.error("`executable` is for one file. Archives and folders keep the permissions that they have.")
    if path.unpack:
        if is_folder or not path.name.lower().endswith(ARCHIVE_SUFFIXES):
            raise entry.error(f"{plain(path.shown)} is not an archive. These unpack: {' '.join(ARCHIVE_SUFFIXES)}.")
        return path._replace(lands_at=_destination(keys["to"]) if "to" in keys else "")
    if "to" in keys:
        to = _destination(keys["to"])
        is_into = not is_folder and (not to or keys["to"].text().endswith("/"))
        path = path._replace(lands_at=os.path.join(to, path.name) if is_into else to)
    if not is_folder and (os.path.basename(path.lands_at) in ("", ".", "..") or "\0" in path.lands_at):
        raise entry.error(f"{plain(path.shown)} ends in no file name. Give one, as in {{source: URL, to: NAME}}.")
    return path


def _destination(node: Node) -> str:
    text = node.word()
    if text.startswith(("/", "~/")) or ".." in text.split("/"):
        raise node.error(f"{quoted(text)} leads outside the sandbox. Give a relative path with no `..`.")
    return "/".join(part for part in text.split("/") if part not in ("", "."))


def _source(node: Node) -> StagePath:
    if isinstance(node.value, str) and is_url(node.value.strip()):
        url = _url(node, node.value.strip())
        if not url.startswith("file:"):
            path = StagePath(url, "")
            return path._replace(lands_at=path.name)
        node = node._replace(value=unquote(urlsplit(url).path) or "/")
    source = node.path()
    if not os.path.exists(source):
        raise node.error(f"{plain(source)}: no such file or folder.")
    if source == os.path.abspath(node.folder):
        return StagePath(source, "")
    written = os.path.normpath(os.path.expanduser(node.text()))
    leads_out = os.path.isabs(written) or written.split("/")[0] == ".."
    return StagePath(source, os.path.basename(source) if leads_out else written)


def _url(node: Node, text: str) -> str:
    """A URL that cannot be read is not quoted, because there is no telling which part of it is the password."""
    scheme, _, rest = text.partition("://")
    scheme = scheme.lower()
    if scheme not in SCHEMES:
        raise node.error(f"{quoted(scheme)} URLs cannot be fetched. {suggest(scheme, SCHEMES)}")
    try:
        parts = urlsplit(text)
        is_sound = (parts.port is None or parts.port > 0) and is_utf8(text) and text.isprintable()
    except ValueError:
        is_sound = False
    if not is_sound:
        raise node.error("this URL cannot be read. Check its port, and percent-encode any / ? # or @ in a password.")
    if scheme == "file" and parts.netloc not in ("", "localhost"):
        raise node.error("a file URL names a path of this machine, with three slashes, as in file:///data/set.csv.")
    if not parts.hostname and scheme not in ("file", "hdfs"):
        raise node.error(f"this URL names no {'bucket' if scheme == 's3' else 'host'}.")
    return f"{scheme}://{rest}"
