"""Several quantities in one integer, a lane of bits for each, so that adding and comparing them is one operation.

The top bit of each lane is a guard. It absorbs the borrow of a subtraction and so tells which side was larger.
"""

from functools import cache

LANE_BITS = 56
LANE_MAX = (1 << (LANE_BITS - 1)) - 1


def in_lane(lane: int, amount: int) -> int:
    return amount << (lane * LANE_BITS)


def lane_of(vector: int, lane: int) -> int:
    return (vector >> (lane * LANE_BITS)) & LANE_MAX


@cache
def guard_bits(lanes: int) -> int:
    return sum(in_lane(lane, LANE_MAX + 1) for lane in range(lanes))


def guards_of_used_lanes(vector: int, guards: int) -> int:
    return ((vector | guards) - (guards >> (LANE_BITS - 1))) & guards


def larger(first: int, second: int, guards: int) -> int:
    """The larger value in each lane."""
    first_wins = ((first | guards) - second) & guards
    return second ^ ((first ^ second) & (first_wins - (first_wins >> (LANE_BITS - 1))))


def remainder(capacity: int, used: int, guards: int) -> int:
    """The difference in each lane, or zero where more is used than there is."""
    difference = (capacity | guards) - used
    enough = difference & guards
    return difference & (enough - (enough >> (LANE_BITS - 1)))
