"""Tests the timers of the state machines."""

from hypothesis import given
from hypothesis import strategies as st

from appliance.fabric.deadlines import Deadlines


@given(st.lists(st.tuples(st.sampled_from(["set", "set", "discard", "take"]), st.integers(0, 5), st.integers(0, 9))))
def test_they_behave_like_a_plain_table(steps):
    deadlines, table = Deadlines(), {}
    for step, key, time in steps:
        if step == "set":
            deadlines.set(key, time)
            table[key] = time
        elif step == "discard":
            deadlines.discard(key)
            table.pop(key, None)
        else:
            due = sorted(each for each in table.values() if each <= time)
            assert [table.pop(each) for each in deadlines.take_due(time)] == due
        assert deadlines.earliest == min(table.values(), default=None)
        assert (key in deadlines) == (key in table)


def test_replaced_times_do_not_pile_up():
    deadlines = Deadlines()
    deadlines.set("first", 0)
    for time in range(1, 1000):
        deadlines.set("later", time)
    assert len(deadlines._heap) < 100
    assert (list(deadlines.take_due(998)), deadlines.earliest) == (["first"], 999)
