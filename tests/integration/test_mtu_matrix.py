"""Around every limit, a packet arrives intact or its sender is told the right MTU, and the counters agree."""

from collections import Counter
from contextlib import contextmanager

import pytest

from tests.lab.topology import CONNECTED, CROSSINGS, DATAGRAM, DATAGRAM_MTU_2K, DATAGRAM_MTU_4K, ENHANCED, ETHERNET

ETHERNET_MTU, CONNECTED_MTU = 9000, 65520


# The counters must match exactly, so these rules stop the hosts from sending anything but UDP, ND and MLD. If an
# earlier test left a host with incomplete fragments, it would otherwise send an ICMP error half a minute later.
UDP_ALONE = """table inet quiet {
    chain output {
        type filter hook output priority 0
        icmpv6 type { nd-neighbor-solicit, nd-neighbor-advert, mld2-listener-report } accept
        meta l4proto != udp drop
    }
}"""


@contextmanager
def sending_udp_alone(hosts):
    hosts.guest.run(f"ip -all netns exec nft '{UDP_ALONE}'")
    try:
        yield
    finally:
        hosts.guest.run("ip -all netns exec nft delete table inet quiet")


def expected_fate(size, own_mtu, limit):
    if size > own_mtu:
        return f"above own MTU {own_mtu}"
    return "arrived" if size <= limit else f"too big for {limit}"


@pytest.mark.parametrize("datagram_mtu", [DATAGRAM_MTU_2K, DATAGRAM_MTU_4K])
@pytest.mark.parametrize("mode", ["auto", "datagram"])
def test_every_size_arrives_or_is_refused_with_the_right_mtu(gateway, hosts, mode, datagram_mtu):
    own_mtu = {ETHERNET: ETHERNET_MTU, CONNECTED: CONNECTED_MTU, DATAGRAM: datagram_mtu, ENHANCED: datagram_mtu}
    # A host in datagram mode still accepts connections, and over those it accepts packets above its own MTU.
    offers_cm = CONNECTED_MTU if mode == "auto" else datagram_mtu
    limit = {ETHERNET: ETHERNET_MTU, CONNECTED: offers_cm, DATAGRAM: offers_cm, ENHANCED: datagram_mtu}
    sizes = [edge + step for edge in (datagram_mtu, ETHERNET_MTU, CONNECTED_MTU) for step in (-1, 0, 1)]

    rules = ", ".join(f"{{match: '{host.guid}', mode: {mode}}}" for host in (CONNECTED, DATAGRAM))
    gateway.apply(f"{gateway.first_config}peers: [{rules}]\n")
    hosts.wait_until_reachable()
    with sending_udp_alone(hosts):
        before = gateway.counters()
        tally = Counter()
        for source, destination in CROSSINGS:
            for version in (4, 6):
                expected = {size: expected_fate(size, own_mtu[source], limit[destination]) for size in sizes}
                assert hosts.fates(source, destination, version, sizes) == expected, (
                    f"{source} to {destination}, IPv{version}"
                )
                tally.update(fate.rstrip(" 0123456789") for fate in expected.values())
        after = gateway.counters()

    def growth(kind, name):
        return after[kind].get(name, 0) - before[kind].get(name, 0)

    assert growth("events", "forwarded") == tally["arrived"]
    assert growth("drops", "too_big") == growth("events", "icmp_sent") == tally["too big for"]
