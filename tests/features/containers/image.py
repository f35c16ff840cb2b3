"""A small image made of BusyBox, with no registry."""

import hashlib
import io
import json
import platform
import shutil
import subprocess
import tarfile

import pytest

NAME = "localhost/tiny:1"


def require(*programs):
    for program in programs:
        if not shutil.which(program):
            pytest.skip(f"{program} is not installed")


def _tar(files):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w") as archive:
        for name, data in files.items():
            member = tarfile.TarInfo(name)
            member.mode = 0o755
            if data is None:
                member.type = tarfile.DIRTYPE
            elif isinstance(data, str):
                member.type, member.linkname = tarfile.SYMTYPE, data
            else:
                member.size = len(data)
            archive.addfile(member, io.BytesIO(data) if member.size else None)
    return buffer.getvalue()


def write_archive(path, kind="docker", more_files=None):
    """It has the file /tiny, the variable FLAVOUR, and an entry point that prints `entered` and runs its arguments."""
    require("busybox")
    with open(shutil.which("busybox"), "rb") as file:
        files = dict.fromkeys(("bin", "etc", "tmp", "opt")) | {"bin/busybox": file.read(), "tiny": b"inside\n"}
    names = subprocess.run(["busybox", "--list"], capture_output=True, text=True, check=True).stdout.split()
    files |= {f"bin/{name}": "busybox" for name in names if name != "busybox"}
    files |= {"etc/passwd": b"root:x:0:0::/:/bin/sh\n", "etc/group": b"root:x:0:\n"}
    layer = _tar(files | (more_files or {}) | {"opt/enter": b'#!/bin/sh\necho entered; exec "$@"\n'})
    settings = {"Env": ["PATH=/opt:/bin", "FLAVOUR=tiny"], "Entrypoint": ["/opt/enter"], "Cmd": ["sleep", "600"]}
    config = {
        "architecture": {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()],
        "os": "linux",
        "config": settings,
        "rootfs": {"type": "layers", "diff_ids": [f"sha256:{hashlib.sha256(layer).hexdigest()}"]},
    }
    blobs = {}

    def blob(media, data):
        data = data if isinstance(data, bytes) else json.dumps(data).encode()
        blobs[f"blobs/sha256/{(digest := hashlib.sha256(data).hexdigest())}"] = data
        return {"mediaType": f"application/vnd.oci.image.{media}", "digest": f"sha256:{digest}", "size": len(data)}

    manifest = {"schemaVersion": 2, "config": blob("config.v1+json", config), "layers": [blob("layer.v1.tar", layer)]}
    if kind == "docker":
        config_path, layer_path = blobs
        index = {"manifest.json": [{"Config": config_path, "RepoTags": [NAME], "Layers": [layer_path]}]}
    else:
        listed = {"schemaVersion": 2, "manifests": [blob("manifest.v1+json", manifest)]}
        index = {"index.json": listed, "oci-layout": {"imageLayoutVersion": "1.0.0"}}
    texts = {name: json.dumps(value).encode() for name, value in index.items()}
    path.write_bytes(_tar(dict.fromkeys(("blobs", "blobs/sha256")) | blobs | texts))
    return path
