"""Each limit in docs/reference/limits.md refuses what is beyond it, without first doing the work."""

import gzip
import itertools

import pytest

from tests.unit.formats.samples import FORMATS, WORDS
from workbench.formats.job.reading import read_job
from workbench.model.constraints import Constraint
from workbench.model.errors import InputError
from workbench.model.request import Dependency, JobRequest
from workbench.model.request_limits import check_bounds

ALIAS_BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}, *a{n}, *a{n}]\n" for n in range(25))
ALIAS_TOWER = "a0: &a0 x\n" + "".join(f"a{n + 1}: &a{n + 1} [[[[*a{n}]]]]\n" for n in range(100))
ENTITY_BOMB = '<!DOCTYPE a [<!ENTITY x "y"><!ENTITY z "&x;&x;">]><lease-workload>&z;</lease-workload>'
FILES = {
    "YAML nesting": ("job file", "- " * 10**5, "32 levels"),
    "nesting through aliases": ("job file", ALIAS_TOWER, "32 levels"),
    "aliases": ("cluster file", ALIAS_BOMB, "aliases"),
    "aliases in keys.yaml": ("keys", ALIAS_BOMB, "aliases"),
    "nesting in a theme": ("theme", "[" * 10**5, "nest"),
    "JSON nesting": ("app JSON", '{"a":' * 10**5, "32 levels"),
    "SINGA nesting": ("job.conf", "a {" * 1000, "100"),
    "XML nesting": ("LWF XML", "<a>" * 10**4, "32 levels"),
    "XML entities": ("LWF XML", ENTITY_BOMB, "(?i)entit|doctype"),
    "gzip growth": ("SWF", gzip.compress(b" " * 2**20) * 20, "unpacks to more"),
    "nodes": ("job file", "command: a\nnodes: 100001", "100,000"),
    "retries": ("job file", "command: a\nretries: 1000001", "1,000,000"),
    "nice": ("job file", "command: a\nnice: 2147483649", "2,147,483,648"),
    "year": ("job file", "command: a\nat: 9999-06-01", "9998"),
    "hosts of a job": ("job file", "command: a\nhost:\n" + "- n[1-9999]\n" * 1000, "10,000 hosts"),
    "hosts of a cluster": ("cluster file", "hosts:\n" + "".join(f"- r{n}n[1-6000]\n" for n in range(999)), "10,000"),
    "instances": ("app YAML", "id: a\ncmd: b\ninstances: 10001", "10,000"),
}
LONG_WORDS = {
    "array": ("array", "0-1000000", "1,000,000 tasks"),
    "overlapping ranges": ("array", ",".join(f"{n}-999999" for n in range(9999)), "too often"),
    "spaces in an array": ("array", "1" + " " * 10**6 + "2", "not an array"),
    "host range": ("host range", "a[1-999999999999]", "10,000 hosts"),
    "product of ranges": ("host range", "a[1-999][1-999][1-999]", "10,000 hosts"),
    "list of hosts": ("host range", "1," * 200_000 + "1", "10,000 hosts"),
    "host name": ("host range", "a[1-99]" + "[1]" * 10**5, "253"),
    "duration": ("duration", "36501d", "100 years"),
    "Slurm time": ("Slurm time", "36501-0", "100 years"),
    "size": ("size", "1025P", "too large"),
    "simulated site": ("site", "5001x1", "5,?000"),
}


@pytest.mark.parametrize("case", FILES)
def test_a_file_beyond_a_limit_is_refused(tmp_path, case):
    kind, content, cause = FILES[case]
    (path := tmp_path / FORMATS[kind].file).write_bytes(content if isinstance(content, bytes) else content.encode())
    with pytest.raises(InputError) as refusal:
        FORMATS[kind].read(str(path))
    refusal.match(cause)


@pytest.mark.parametrize("kind", [kind for kind in FORMATS if kind not in ("LWF XML", "LWF text")])
def test_a_huge_file_is_refused(tmp_path, kind):
    with open(path := tmp_path / FORMATS[kind].file, "wb") as file:
        file.truncate(2**33)
    most = {"SWF": 128, "pyproject": 64, "uv.lock": 64}.get(kind, 4)
    with pytest.raises(InputError, match=f"larger than {most} MiB"):
        FORMATS[kind].read(str(path))
    path.unlink()


@pytest.mark.parametrize("case", LONG_WORDS)
def test_a_word_beyond_a_limit_is_refused(case):
    kind, word, cause = LONG_WORDS[case]
    with pytest.raises(InputError, match=cause):
        WORDS[kind][0](word)


@pytest.mark.parametrize(
    ("field", "make", "most"),
    [
        *((name, lambda size: "x" * size, 1024) for name in ("name", "role", "partition")),
        ("comment", lambda size: "x" * size, 65_536),
        ("workdir", lambda size: "x" * size, 4096),
        ("command", lambda size: ("echo", "x" * size), 131_071),
        ("env", lambda size: {"A": "x" * (size - 2)}, 131_071),
        ("env", lambda size: {f"V{n:05}": "x" * 1017 for n in range(size)}, 1024),
        ("after", lambda size: (Dependency(1),) * size, 10_000),
        ("constraints", lambda size: (Constraint("rack", "UNIQUE"),) * size, 1000),
    ],
)
def test_a_request_may_reach_its_bounds_but_not_pass_them(field, make, most):
    check_bounds(JobRequest(**{"command": "true", field: make(most)}))
    with pytest.raises(InputError, match="The most is"):
        check_bounds(JobRequest(**{"command": "true", field: make(most + 1)}))


@pytest.mark.parametrize(("flags", "cause"), [({"after": itertools.count()}, "items"), ({"nice": 10**5000}, "large")])
def test_a_keyword_without_bounds_is_refused(flags, cause):
    with pytest.raises(InputError, match=cause):
        read_job("true", None, flags)
