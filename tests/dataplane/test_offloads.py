"""Tests inline sends, which the dataplane uses if the adapter supports them."""

import pytest

from tests.support.dataplane.gateway import ONE_WORKER
from tests.support.dataplane.packets import to_peer, udp

LONGEST_INLINE = 84


@pytest.mark.parametrize(
    ("sizes", "inlined"),
    [([LONGEST_INLINE], [True]), ([LONGEST_INLINE + 1], [False]), ([60, 60], [False, False])],
    ids=["short and alone", "too long", "in a list"],
)
def test_only_a_lone_short_send_goes_inline(gateway, sizes, inlined):
    sent = gateway.from_ethernet(*[udp(to_peer(4), size) for size in sizes]).messages
    assert [message.is_inline for message in sent] == inlined


@pytest.mark.parametrize("shape", [(*ONE_WORKER, "ADAPTER_CANNOT_INLINE")], ids=["cannot inline"])
def test_an_adapter_that_cannot_inline_is_used_without(gateway):
    [sent] = gateway.from_ethernet(udp(to_peer(4), 60)).messages
    assert not sent.is_inline
