"""Tests when a gateway gives way to a partner."""

from itertools import product

import pytest
from hypothesis import given
from hypothesis import strategies as st

from appliance.features.redundancy.standing import LinkState, Standing, is_better_off


def links(words):
    return dict(zip("abc", map(LinkState, words.split()), strict=False))


@pytest.mark.parametrize(
    ("ours", "theirs", "is_better"),
    [
        ("silent alive", "alive alive", True),
        ("down alive", "unproven unproven", True),
        ("silent alive", "alive unproven", True),
        ("no_router alive", "alive alive", True),
        ("unheard alive", "alive alive", True),
        ("deserted alive", "alive alive", True),
        ("down alive", "no_router no_router", True),
        ("down no_router", "down alive", True),
        ("silent alive", "unproven alive", False),
        ("down alive", "silent alive", False),
        ("down alive alive", "alive down alive", False),
        ("unproven alive", "alive alive", False),
        ("alive alive down", "alive alive", False),
    ],
)
def test_who_is_better_off(ours, theirs, is_better):
    assert is_better_off(links(theirs), links(ours)) is is_better


def test_no_two_gateways_give_way_to_each_other():
    every = [dict(zip("ab", states, strict=True)) for states in product(LinkState, repeat=2)]
    assert not [
        (one, other) for one, other in product(every, every) if is_better_off(one, other) and is_better_off(other, one)
    ]


def gives_way_at(ours, theirs, is_master=True):
    """Each argument maps times to a link's state from then on. Returns when we first give way, or None."""
    standing = Standing()
    for time in (step / 20 for step in range(1200)):
        own, other = ({"a": LinkState(each[max(t for t in each if t <= time)])} for each in (ours, theirs))
        standing.review(own, {"other": other}, is_master, time)
        if standing.better:
            return time
    return None


@pytest.mark.parametrize(("loss", "delay"), [("down", 0.4), ("silent", 0.4), ("no_router", 5)])
def test_it_gives_way_soon_after_a_loss_of_its_own(loss, delay):
    assert gives_way_at({0: "alive", 10: loss}, {0: "alive"}) == pytest.approx(10 + delay, abs=0.06)


@given(st.floats(-0.3, 0.3), st.floats(-4.5, 4.5))
def test_nothing_moves_when_all_lose_a_link_and_get_it_back(late, back):
    assert (
        gives_way_at({0: "alive", 10: "down", 30: "alive"}, {0: "alive", 10 + late: "down", 30 + back: "alive"}) is None
    )


@given(st.floats(-1.7, 1.7), st.floats(-4.5, 4.5))
def test_nothing_moves_when_the_link_of_all_falls_silent(late, back):
    ours = {0: "alive", 8.5: "unproven", 10: "silent", 30: "alive"}
    assert gives_way_at(ours, {0: "alive", 8.5 + late: "unproven", 10 + late: "silent", 30 + back: "alive"}) is None


@given(st.floats(-4.5, 4.5), st.floats(-4.5, 4.5))
def test_nothing_moves_when_the_router_of_all_dies(late, back):
    ours = {0: "alive", 10: "no_router", 30: "alive"}
    assert gives_way_at(ours, {0: "alive", 10 + late: "no_router", 30 + back: "alive"}) is None


def test_it_gives_way_when_only_the_partner_recovers():
    assert gives_way_at({0: "down"}, {0: "down", 20: "alive"}) == pytest.approx(25, abs=0.06)
    assert gives_way_at({0: "down"}, {0: "down", 20: "alive"}, is_master=False) == pytest.approx(20.4, abs=0.06)


def test_it_returns_when_the_partner_is_gone():
    standing = Standing()
    for time in 0, 1:
        standing.review(links("silent"), {"other": links("alive")}, True, time)
    assert standing.better == "other"
    standing.review(links("silent"), {}, False, 2)
    assert (standing.better, standing.has_given_way) == (None, True), "it takes part with the lowest priority"
    standing.review(links("alive"), {}, False, 3)
    assert not standing.has_given_way
