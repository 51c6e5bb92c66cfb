"""Tests a route that has two IPoIB hosts as its routers.

Both hosts own the destination address and answer with their name, which shows the router that a flow took.
"""

import time

import pytest

from tests.lab.topology import DATAGRAM, ENHANCED, ETHERNET
from tests.lab.waiting import wait_until

ROUTERS = DATAGRAM, ENHANCED
FAR = {4: "198.18.99.1", 6: "2001:db8:f::1"}
FLOWS = 12


@pytest.fixture
def routers(manager, gateway, hosts):
    for host in ROUTERS:
        hosts.guest.run(f"""set -e
            ip -n {host} address add {FAR[4]} dev lo
            ip -n {host} address add {FAR[6]} dev lo
            ip netns exec {host} socat TCP6-LISTEN:7000,fork,reuseaddr,ipv6only=0 'EXEC:echo {host}' &>/dev/null &
            echo $! >/run/router-{host}.pid""")
    routes = (f'{{to: "{FAR[v]}", via: "{host.address(v)}"}}' for v in FAR for host in ROUTERS)
    gateway.apply(f"{gateway.first_config}routes: [{', '.join(routes)}]\n")
    yield
    for host in ROUTERS:
        hosts.guest.run(f"""kill $(</run/router-{host}.pid)
            ip -n {host} address delete {FAR[4]}/32 dev lo
            ip -n {host} address delete {FAR[6]}/128 dev lo""")


def test_two_routers_share_the_flows_and_one_takes_all_while_the_other_is_away(routers, lab, gateway, hosts, watch):
    def answers(version):
        far = FAR[4] if version == 4 else f"[{FAR[6]}]"
        ask = f"socat -T 30 -u TCP{version}:{far}:7000,connect-timeout=30 -"
        return hosts.run(ETHERNET, f"sh -c 'for n in $(seq {FLOWS}); do {ask}; done'").split()

    def silent():
        return {hop["via"] for route in gateway.ask("ListRoutes") for hop in route["next_hops"] if hop["silent"]}

    def wait_for_both():
        for version in FAR:
            wait_until(lambda: set(answers(version)) == {host.name for host in ROUTERS}, "both to answer")  # noqa: B023

    wait_for_both()
    lab.link("down", ENHANCED.port)
    began = time.monotonic()
    wait_until(lambda: silent() == {ENHANCED.ipv4, ENHANCED.ipv6}, "the router to be missed")
    watch.note(f"missed within {time.monotonic() - began:.1f} s")
    assert [answers(version) for version in FAR] == [[DATAGRAM.name] * FLOWS] * 2
    assert "no answer from router" in gateway.complaints()
    lab.link("up", ENHANCED.port)
    wait_for_both()
    assert not silent()
