"""What `deps` and `image` name. An empty value means none, whatever a project's defaults say."""

import os
import re

from workbench.formats.text.located_values import Node
from workbench.formats.text.sanitize import plain, quoted
from workbench.model.container import Container, Kind
from workbench.model.request import Deps

LONGEST_REFERENCE = 1000
_FILE = r"[./~].*|.*\.(sif|tar|tar\.\w+|tgz)"
_REFERENCE = (
    r"((docker|oras|library)://)?([A-Za-z0-9][\w.-]*(:\d+)?/)?[a-z0-9][a-z0-9._/-]*(:\w[\w.-]*)?(@\w+:[0-9a-f]{32,})?"
)


def read_deps(node: Node) -> Deps | None:
    if not node.text():
        return None
    if not os.path.exists(path := node.path()):
        raise node.error(f"{plain(path)}: no such file or folder. Name a project's folder or its requirements file.")
    return Deps(os.path.join(os.path.realpath(os.path.dirname(path)), os.path.basename(path)))


def read_image(node: Node) -> Container | None:
    if not node.text():
        return None
    text = re.sub(r"\A(docker|oci)-archive:(?=.)", "", node.word().strip())
    path = node._replace(value=text).path()
    if re.fullmatch(_FILE, text, re.IGNORECASE | re.DOTALL) or text != node.word().strip():
        return Container(path, _kind_of(node, path))
    if len(text) > LONGEST_REFERENCE:
        raise node.error(f"an image's name has {LONGEST_REFERENCE:,} characters at most.")
    if not re.fullmatch(_REFERENCE, text, re.ASCII):
        shown = quoted(re.sub(r"[^/]*:[^/]*@(?=.*/)", "", text))
        raise node.error(f"{shown} is not an image. Write it like python:3.12, in lower case, or name a file.")
    return Container(text.removeprefix("docker://"))


def _kind_of(node: Node, path: str) -> Kind:
    import lzma
    import tarfile
    import zlib

    if not os.path.isfile(path):
        what = "is a folder" if os.path.isdir(path) else "is no file here"
        raise node.error(
            f"{plain(path)} {what}. Name a .sif file, or an archive that `podman save` or `docker save` wrote."
        )
    try:
        with open(path, "rb") as file:
            if b"SIF_MAGIC" in file.read(64):
                return "sif"
        with tarfile.open(path) as archive:
            names = {os.path.normpath(member.name) for member in archive}
    except OSError as error:
        raise node.error(f"{plain(path)} cannot be read: {error.strerror or error}.") from None
    except (tarfile.TarError, EOFError, zlib.error, lzma.LZMAError):
        names = set()
    if names & {"manifest.json", "oci-layout"}:
        return "docker-archive" if "manifest.json" in names else "oci-archive"
    raise node.error(
        f"{plain(path)} is not a whole image. Write one with `podman save`, `docker save` or `apptainer build`."
    )
