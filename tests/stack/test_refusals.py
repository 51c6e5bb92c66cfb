"""Tests that a mistaken command is explained and changes nothing."""

import re

from tests.stack.site import LINKS, hosts
from tests.support.stack.packets import udp

JUMBO = LINKS.replace("eth0: {", "eth0: {mtu: 9000, ")
IPV4_AND_UDP, MARK = 28, 15  # The headers and the packet's serial number take this many bytes before a test's payload.


def test_set_mtu_refuses_nonsense_and_the_old_mtu_stays_in_force(boot):
    gateway = boot(JUMBO)
    outside, inside, _ = hosts(gateway)
    mtus = [link["mtu"] for link in gateway.ask("ListLinks")]
    for target, mtu, culprit in (
        ("ib0", "65536", "65536"),
        ("ib0", "0", "0"),
        ("ib0", "abc", "abc"),
        ("ib7", "1500", "ib7"),
    ):
        done = gateway.run("set-mtu", target, mtu)
        assert (done.returncode, "Traceback" in done.stderr) == (1, False)
        assert re.search(rf"\b{culprit}\b", done.stderr)
        assert (gateway.directory / "config.yaml").read_text() == JUMBO
        assert [link["mtu"] for link in gateway.ask("ListLinks")] == mtus
        assert gateway.is_answered(outside, udp(outside[4], inside[4], payload=bytes(3000))).port == 2044
        gateway.passes(outside, udp(outside[4], inside[4], payload=bytes(2044 - IPV4_AND_UDP - MARK)))
