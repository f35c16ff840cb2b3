"""The packed and compressed structures, against plain ones."""

from hypothesis import given, settings
from hypothesis import strategies as st

from workbench.core.calendar.packed_resources import guard_bits, in_lane, lane_of, larger, remainder
from workbench.core.calendar.timeline import Timeline
from workbench.model.index_ranges import Indexes
from workbench.model.lease import FOREVER

quick = settings(derandomize=True, max_examples=100, deadline=None, database=None)
triples = st.tuples(*[st.integers(0, 2**41)] * 3)
claims = st.lists(st.tuples(st.integers(0, 20), st.integers(1, 10), st.tuples(*[st.integers(0, 4)] * 3)), max_size=8)
GUARDS = guard_bits(3)


def packed(amounts):
    return sum(in_lane(lane, amount) for lane, amount in enumerate(amounts))


def unpacked(vector):
    return [lane_of(vector, lane) for lane in range(3)]


@quick
@given(triples, triples)
def test_lanes_do_not_disturb_each_other(first, second):
    pairs = list(zip(first, second, strict=True))
    assert unpacked(larger(packed(first), packed(second), GUARDS)) == [max(pair) for pair in pairs]
    assert unpacked(remainder(packed(first), packed(second), GUARDS)) == [max(0, a - b) for a, b in pairs]


@quick
@given(claims, st.integers(0, 25), st.integers(1, 10))
def test_a_timeline_agrees_with_counting_second_by_second(claims, start, length):
    timeline = Timeline(packed((8, 8, 8)), GUARDS, 0)
    for at, duration, amounts in claims:
        timeline.add(at, at + duration, packed(amounts))
    used = [[sum(a[lane] for at, d, a in claims if at <= time < at + d) for lane in range(3)] for time in range(40)]

    assert unpacked(timeline.peak(start, start + length)) == [
        max(each) for each in zip(*used[start : start + length], strict=True)
    ]
    too_full = (time for time in range(start, 40) if used[time][0] > 5 or used[time][2] > 7)
    assert timeline.free_until(packed((3, 0, 1)), start) == next(too_full, FOREVER)

    for at, duration, amounts in claims:
        timeline.add(at, at + duration, -packed(amounts))
    assert timeline.used == [0]


@quick
@given(st.lists(st.integers(0, 30)), st.integers(-1, 30))
def test_indexes_behave_as_a_set(toggled, after):
    indexes, plain = Indexes([(0, 30, 3), (1, 11, 3)]), {*range(0, 30, 3), *range(1, 11, 3)}
    for index in toggled:
        (indexes.remove if index in indexes else indexes.add)(index)
        plain ^= {index}
    assert list(indexes.after(after)) == sorted(index for index in plain if index > after)
    assert [indexes.pop_lowest() for _ in range(len(indexes))] == sorted(plain)
