"""set-mtu and set-mode do what an administrator means: by the default routes, by a host's own mode, and by names."""

from dataclasses import replace

import pytest

from tests.lab.capture import UD_SEND
from tests.lab.topology import CONNECTED, DATAGRAM, ENHANCED, ETHERNET, GATEWAY_INFINIBAND
from tests.lab.waiting import wait_until

CAMPUS = replace(ETHERNET, ipv4="198.18.99.1", ipv6="2001:db8:f::1")


@pytest.fixture
def campus(gateway, hosts):
    """Makes the Ethernet host the default router, and gives it addresses that lie behind itself."""
    addresses = f"{CAMPUS.ipv4}/32", f"{CAMPUS.ipv6}/128"
    hosts.guest.run("; ".join(f"ip -n {ETHERNET} address add {each} dev lo" for each in addresses))
    routes = ", ".join(f'{{to: default, via: "{ETHERNET.address(version)}"}}' for version in (4, 6))
    gateway.apply(f"{gateway.first_config}routes: [{routes}]\n")
    yield
    hosts.guest.run("; ".join(f"ip -n {ETHERNET} address delete {each} dev lo" for each in addresses))


@pytest.mark.usefixtures("campus")
def test_the_campus_gets_1500_and_the_storage_keeps_jumbo_frames(gateway, hosts):
    assert gateway.ask("SetMtu", target="default", mtu="1500")["after"]["mtu"] == 1500
    assert hosts.mss(CONNECTED, CAMPUS, 4) == (1460, 1460)
    assert hosts.mss(CONNECTED, CAMPUS, 6) == (1440, 1440)
    assert hosts.mss(CONNECTED, ETHERNET) == (8960, 8960)
    findings = gateway.ask("Diagnose", source=CONNECTED.ipv4, destination=CAMPUS.ipv4, since="1")["findings"]
    assert "1500: the rule for default sets it" in [each["text"] for each in findings]


def test_a_hosts_own_mode_lifts_its_links_limit_in_both_directions(gateway, hosts, fabric):
    def is_offered_connected(host, version):
        entry = hosts.run(host, f"ip neigh show {GATEWAY_INFINIBAND.address(version)}")
        return "lladdr 80:" in entry

    def wait_until_offered(offer):
        wait_until(lambda: all(is_offered_connected(CONNECTED, each) == offer for each in (4, 6)), "the host to hear")

    hosts.wait_until_reachable()
    gateway.ask("SetMode", target="ib0", mode="datagram")
    wait_until_offered(False)
    assert gateway.ask("SetMode", target=CONNECTED.ipv4, mode="connected")["after"]["mtu"] == 65520
    wait_until_offered(True)

    # The gateway asks the whole link for this address, and that must not take the offer back.
    hosts.ping(ETHERNET, "198.51.100.99", patience=1)
    fabric.begin()
    for address in CONNECTED.ipv4, CONNECTED.ipv6:
        wait_until(lambda to=address: not hosts.ping(ETHERNET, to, 9000, patience=2).status, "a jumbo ping")
    answers = fabric.packets(f"ip.src == {CONNECTED.ipv4} && icmp.type == 0", "infiniband.bth.opcode")
    assert (str(UD_SEND),) not in answers, "the host did not fragment its answers into datagrams"
    assert hosts.fates(CONNECTED, ETHERNET, 4, [9000]) == {9000: "arrived"}
    assert hosts.mss(CONNECTED, ETHERNET, 6) == (8940, 8940)
    assert hosts.mss(ETHERNET, DATAGRAM) == (2004, 2004)
    assert not is_offered_connected(DATAGRAM, 4)
    assert gateway.ask("Diagnose", source=ETHERNET.ipv4, destination=CONNECTED.ipv4, since="1")["causes"] == []
    gateway.restore_config()
    wait_until_offered(True)


@pytest.mark.slow
def test_a_hosts_own_mode_holds_again_after_a_restart_of_the_dataplane_without_any_traffic(gateway, hosts):
    def held():
        return hosts.run(CONNECTED, f"ip neigh show {GATEWAY_INFINIBAND.ipv4}")

    hosts.wait_until_reachable()
    gateway.ask("SetMode", target="ib0", mode="datagram")
    gateway.ask("SetMode", target=CONNECTED.guid, mode="connected")
    gateway.restart_dataplane()
    offer = "80" + gateway.link("ib0")["link_address"][2:]
    wait_until(lambda: offer in held(), "the host to be offered connected mode again")


def test_a_host_list_of_descriptions_is_one_change(gateway, hosts):
    hosts.wait_until_reachable()
    done = gateway.ctl(f"set-mtu 'lab adapter [{CONNECTED.port}-{DATAGRAM.port}]' 1500")
    assert [each["target"] for each in done["targets"]] == [CONNECTED.guid, DATAGRAM.guid]
    assert hosts.mss(ETHERNET, DATAGRAM, 6) == (1440, 1440)
    assert gateway.peer(ENHANCED)["mtu"] == 2044
    gateway.ask("RollBack")
    assert gateway.saved_config() == gateway.first_config
