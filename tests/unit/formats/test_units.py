import time
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given
from hypothesis import strategies as st

from workbench.formats.job.arrays import parse_array
from workbench.formats.text import units
from workbench.formats.text.hostnames import compress, expand
from workbench.formats.text.sanitize import plain
from workbench.formats.text.times import parse_time
from workbench.model.errors import InputError


@pytest.mark.parametrize(
    ("parse", "text", "expected"),
    [
        (units.parse_duration, "90s", 90),
        (units.parse_duration, "1H 30m", 5400),
        (units.parse_duration, "1.5h", 5400),
        (units.parse_duration, "2 days", 172_800),
        (units.parse_duration, "1:30:00", 5400),
        (units.parse_duration, "2-12:00:00", 216_000),
        (units.parse_size, "512", 512),
        (units.parse_size, "1.5G", 1536),
        (units.parse_size, "16gb", 16_384),
        (units.parse_size, "16 GiB", 16_384),
        (units.parse_size, "1k", 1),
        (units.parse_cpus, "1.1", 1100),
        (units.parse_cpus, ".5", 500),
    ],
)
def test_quantities_are_read_exactly(parse, text, expected):
    assert parse(text) == expected


@pytest.mark.parametrize(
    ("parse", "text", "message"),
    [
        (units.parse_duration, "30", "30s, 30m or 30h"),
        (units.parse_duration, "4:00", "ambiguous"),
        (units.parse_duration, "1h30", "not a duration"),
        (units.parse_duration, "500ms", "not a duration"),
        (units.parse_duration, "1:75:00", "not a duration"),
        (units.parse_duration, "99999999d", "too long"),
        (units.parse_size, "1,5G", "not a size"),
        (units.parse_size, "-1G", "not a size"),
        (units.parse_size, "9" * 20, "too large"),
        (units.parse_cpus, "nan", "not a number"),
        (parse_array, "5-1", "low to high"),
        (parse_array, "0-9%0", "throttle"),
        (parse_array, "0-1000000", "1,000,000"),
        (parse_array, "0-99999999999,5", "1,000,000"),
        (expand, "gpu[4-1]", "bad range"),
        (expand, "gpu[1-99999999999]", "more than"),
        (expand, "-oProxyCommand", "not a host name"),
        (expand, "../x", "not a host name"),
        (expand, "gpu[1-4", "not a host name"),
    ],
)
def test_bad_values_are_refused_with_the_cause(parse, text, message):
    with pytest.raises(InputError, match=message):
        parse(text)


def test_quantities_are_shown_briefly():
    assert [units.format_duration(s) for s in (0, 59, 5400, 90_061)] == ["0s", "59s", "1h30m", "1d1h"]
    assert [units.format_size(mb) for mb in (512, 1536, 2**20)] == ["512M", "1.5G", "1T"]
    assert [units.format_bytes(n) for n in (12, 2**20 - 1)] == ["12 B", "1 MiB"]


@given(st.lists(st.tuples(st.integers(0, 40), st.integers(0, 20), st.integers(1, 5)), min_size=1, max_size=5))
def test_an_array_runs_each_named_index_once_in_order(spans):
    array = parse_array(",".join(f"{first}-{first + length}:{step}" for first, length, step in spans) + "%3")
    named = {index for first, length, step in spans for index in range(first, first + length + 1, step)}
    assert [index for span in array.ranges for index in range(*span)] == sorted(named)
    assert array.throttle == 3


def test_host_ranges_keep_their_padding():
    assert expand("gpu[08-10,7], big") == ["gpu08", "gpu09", "gpu10", "gpu7", "big"]
    assert expand("r[1-2]n[1-2]") == ["r1n1", "r1n2", "r2n1", "r2n2"]
    assert compress(["gpu2", "gpu1", "gpu3", "gpu7", "big"]) == "gpu[1-3,7],big"


@given(st.sets(st.text("ab0019", min_size=1, max_size=4), min_size=1))
def test_compressed_names_expand_to_the_same_names(names):
    assert set(expand(compress(names))) == names


def test_control_characters_are_spelt_out():
    assert plain("a\x1b[2J\n\x9b\u202e\udcff 実験") == "a\\x1b[2J\\n\\x9b\\u202e\\udcff 実験"


BERLIN = ZoneInfo("Europe/Berlin")
SATURDAY_BEFORE_SUMMER_TIME = datetime(2027, 3, 27, 20, 0, tzinfo=BERLIN)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("21:30", "2027-03-27T21:30:00+01:00"),
        ("14:00", "2027-03-28T14:00:00+02:00"),
        ("Fri 18:00", "2027-04-02T18:00:00+02:00"),
        ("saturday 9:00", "2027-04-03T09:00:00+02:00"),
        ("tomorrow 9:00", "2027-03-28T09:00:00+02:00"),
        ("+12h", "2027-03-28T09:00:00+02:00"),
        ("2027-07-01 10:00", "2027-07-01T10:00:00+02:00"),
        ("2027-07-01T10:00Z", "2027-07-01T10:00:00+00:00"),
    ],
)
def test_times_follow_the_zone_across_a_clock_change(text, expected):
    assert parse_time(text, SATURDAY_BEFORE_SUMMER_TIME).isoformat() == expected


def test_a_bare_offset_takes_the_rules_of_this_machine(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3")
        time.tzset()
        now = datetime(2027, 3, 27, 19, 0, tzinfo=UTC).astimezone()
        found = parse_time("tomorrow 9:00", now)
    time.tzset()
    assert found - now == timedelta(hours=12)


@pytest.mark.parametrize("text", ["25:00", "someday 9:00", "soon", "+2", "tomorrow 2:30"])
def test_impossible_times_are_refused(text):
    with pytest.raises(InputError):
        parse_time(text, SATURDAY_BEFORE_SUMMER_TIME)
