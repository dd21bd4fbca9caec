from itertools import combinations

from hypothesis import given
from hypothesis import strategies as st

from topla_lc.report.findings import counted, dollars, shortened
from topla_lc.report.plot import Box, Room, percent_axis


@given(st.lists(st.floats(0, 1), min_size=1))
def test_a_percent_axis_holds_its_values_and_no_impossible_ones(values):
    axis = percent_axis("", values)
    assert 0 <= axis.low < axis.high <= 1 and len(axis.ticks) <= 8
    assert all(-1e-6 <= axis.share(value) <= 1 + 1e-6 for value in values)


def test_a_label_with_no_room_is_left_out():
    area = Box(0, 0, 300, 200)
    room = Room(area, [(150, 100)])
    labels = [room.place("some-model", 150, 100) for _ in range(30)]
    boxes = [label.box for label in labels if label]
    assert 4 <= len(boxes) < 30 and all(map(area.holds, boxes))
    assert not any(first.overlaps(second) for first, second in combinations(boxes, 2))


def test_wording():
    assert (shortened("abcdefghij", 6), shortened("abcdef", 6)) == ("abc…ij", "abcdef")
    assert [dollars(cost) for cost in (None, 0, 0.00000012345, 12.0)] == ["unknown", "$0", "$0.000000123", "$12"]
    assert [counted(count, "call") for count in (1, 2.5, 1000)] == ["1 call", "2.5 calls", "1,000 calls"]
