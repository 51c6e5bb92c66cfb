"""Tests that traffic comes back by itself after an Ethernet port was lost."""

from tests.stack.site import LINKS, NAT, hosts
from tests.support.stack.packets import udp


def test_traffic_passes_again_after_the_port_was_reset(boot):
    gateway = boot(LINKS + NAT % "")
    outside, inside, lan = hosts(gateway)
    for sender in inside, lan:
        gateway.converse(sender, outside, udp(sender[4], outside[4]))
    (gateway.directory / "ethernet-reset-0").touch()
    gateway.wait_for(lambda: (gateway.directory / "log").read_text().count("eth0: opened") == 2, "the port to open")
    gateway.wait_until_up()
    for sender in inside, lan:
        gateway.converse(sender, outside, udp(sender[4], outside[4], 6001))
