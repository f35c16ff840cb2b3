"""Open a trace, packed or not, and tell its kind by what it holds."""

import gzip
import io
import re
import zlib

from workbench.formats.text.textfile import decode_text, read_bytes
from workbench.formats.traces.lwf import read_lwf_xml
from workbench.formats.traces.swf import read_trace_lines
from workbench.formats.traces.workload import Trace
from workbench.model.errors import InputError

MAX_TRACE_BYTES = 128 * 2**20
MOST_EXPANSION = 200
"""Real traces shrink to a tenth or so. Only a small file may do far better."""
SMALL_BYTES = 8 * 2**20

_OTHER_ENCODING = re.compile(rb"""<\?xml[^>]{0,100}encoding\s*=\s*["'](?!utf)""", re.IGNORECASE)
_OTHER_ARCHIVES = (b"PK\x03\x04", b"BZh", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd")


def read_trace(path: str) -> Trace:
    data = read_bytes(path, MAX_TRACE_BYTES)
    if data.startswith(b"\x1f\x8b"):
        data = _unpack(data, path)
    if data.startswith(_OTHER_ARCHIVES):
        raise InputError(f"{path} is packed with something other than gzip. Unpack it first.")
    if _OTHER_ENCODING.match(data):
        return read_lwf_xml(data, path)
    text = decode_text(data, path)
    return read_lwf_xml(text, path) if re.match(r"\s*<", text) else read_trace_lines(text, path)


def _unpack(packed: bytes, path: str) -> bytes:
    limit = min(MAX_TRACE_BYTES, max(SMALL_BYTES, MOST_EXPANSION * len(packed)))
    try:
        with gzip.GzipFile(fileobj=io.BytesIO(packed)) as file:
            data = file.read(limit + 1)
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"{path} is a damaged gzip file ({error}). Fetch or pack it again.") from None
    if len(data) > limit:
        raise InputError(f"{path} unpacks to more than {limit // 2**20} MiB. Is it the right file?")
    return data
