"""Tests that two tenants with the same addresses use the same multicast groups at once, and that nothing crosses."""

from dataclasses import dataclass
from ipaddress import ip_address

import pytest

from appliance.core.packets import icmpv6_packet, igmp_packet
from tests.stack.site import PORT
from tests.support.stack.network import FABRIC, PARTITION, vlan
from tests.support.stack.packets import udp

OUTSIDE, INSIDE = '[192.0.2.1/24, "2001:db8:e::1/64"]', '[198.51.100.1/24, "2001:db8:b::1/64"]'
GROUPS, STATIC = {4: "239.1.2.3", 6: "ff05::123"}, "239.9.9.9"
CONFIG = f"""version: 1
ethernet:
  red-eth: {{port: {PORT}, vlan: 1, vrf: red, addresses: {OUTSIDE}}}
  blue-eth: {{port: {PORT}, vlan: 2, vrf: blue, addresses: {OUTSIDE}}}
infiniband:
  red-ib: {{pkey: 0x8001, vrf: red, addresses: {INSIDE}}}
  blue-ib: {{vrf: blue, addresses: {INSIDE}}}
multicast:
  learn: [red-eth, red-ib, blue-eth, blue-ib]
  groups: [{{group: {STATIC}, links: red-ib}}, {{group: {STATIC}, links: blue-eth}}]
"""


@dataclass
class Report:
    """An IGMPv3 or MLDv2 report that joins or leaves one group."""

    group: str
    listens: bool = True

    @property
    def destination(self):
        return "ff02::16" if ":" in self.group else "224.0.0.22"

    def __bytes__(self):
        body = bytes([0, 0, 0, 1, 4 if self.listens else 3, 0, 0, 0]) + ip_address(self.group).packed
        if ":" in self.group:
            return icmpv6_packet(ip_address("fe80::10"), ip_address(self.destination), 143, body, hop_limit=1)
        return igmp_packet(ip_address("0.0.0.0"), ip_address(self.destination), b"\x22\0\0\0" + body)


@pytest.mark.needs("vrf")
def test_two_tenants_use_the_same_groups(boot):
    sent = []

    def record_everything(gateway):
        deliver = gateway.network._on_packet
        gateway.network._on_packet = lambda *each: (sent.append((each[0], each[3])), deliver(*each))

    def wait_for_listeners(group, **wanted):
        def listeners():
            return {each["vrf"]: each["listeners"] for each in gateway.ask("ListGroups") if each["group"] == group}

        gateway.wait_for(lambda: listeners() == wanted, f"the listeners {wanted}")
        gateway.ask("GetCounters")  # The dataplane answers this only after it has handled every earlier update.

    def has_sent(segment, *parts):
        return any(own == segment and all(part in data for part in parts) for own, data in sent)

    gateway = boot(CONFIG, record_everything)
    red_out, blue_out = (gateway.host(vlan(number), "192.0.2.10", "2001:db8:e::10") for number in (1, 2))
    red_in, blue_in = (gateway.host(each, "198.51.100.11", "2001:db8:b::11") for each in (PARTITION, FABRIC))
    reached = {}

    def send(host, family, group, to):
        serial = gateway.send(host, udp(host[family], group))
        reached[serial] = [to.segment]
        gateway.wait_for(lambda: gateway.arrivals(serial), f"{group} to reach {to}")

    for family, group in GROUPS.items():
        everyone = ip_address("224.0.0.1" if family == 4 else "ff02::1").packed + b"\x94\x04" * (family == 4)
        query = b"\x11\x0a" if family == 4 else b"\x01\x00\x82\x00"
        gateway.wait_for(lambda: all(has_sent(vlan(n), everyone, query) for n in (1, 2)), "queries")  # noqa: B023
        gateway.network.send(red_in, Report(group))
        wait_for_listeners(group, red=["red-ib"])
        reached[gateway.send(blue_out, udp(blue_out[family], group))] = []
        # The gateway joins the group on the link from which it may come, so that switches deliver it.
        joining = ip_address(Report(group).destination).packed, ip_address(group).packed
        gateway.wait_for(lambda: has_sent(vlan(1), *joining), "the gateway's own report")  # noqa: B023
        assert not has_sent(vlan(2), *joining)

        gateway.network.send(blue_in, Report(group))
        wait_for_listeners(group, red=["red-ib"], blue=["blue-ib"])
        send(red_out, family, group, red_in)
        send(blue_out, family, group, blue_in)
    send(red_out, 4, STATIC, red_in)
    send(blue_in, 4, STATIC, blue_out)

    gateway.network.send(red_in, Report(GROUPS[4], listens=False))
    wait_for_listeners(GROUPS[4], blue=["blue-ib"])
    reached[gateway.send(red_out, udp(red_out[4], GROUPS[4]))] = []
    send(blue_out, 4, GROUPS[4], blue_in)
    assert {serial: [each.segment for each in gateway.arrivals(serial)] for serial in reached} == reached
