"""set-mtu and set-mode take effect at once, and affect only their target."""

from tests.lab.capture import RC_SEND_ONLY, UD_SEND
from tests.lab.topology import CONNECTED, DATAGRAM, ENHANCED, ETHERNET


def test_set_mtu_of_an_address_leaves_all_others_alone(gateway, hosts):
    assert gateway.ctl(f"set-mtu {CONNECTED.ipv4} 1500")["changed"]
    assert hosts.mss(ETHERNET, CONNECTED) == (1460, 1460)
    assert hosts.mss(CONNECTED, ETHERNET) == (1460, 1460)
    assert hosts.mss(ETHERNET, CONNECTED, 6) == (8940, 8940)
    assert hosts.mss(ETHERNET, DATAGRAM) == (2004, 8960)
    assert hosts.mss(ETHERNET, ENHANCED) == (2004, 2004)

    assert gateway.ctl(f"set-mtu {CONNECTED.ipv4} auto")["changed"]
    assert hosts.mss(ETHERNET, CONNECTED) == (8960, 8960)


def test_set_mtu_of_a_guid_covers_both_versions_of_ip(gateway, hosts):
    assert gateway.ctl(f"set-mtu {CONNECTED.guid} 1500")["changed"]
    assert hosts.mss(ETHERNET, CONNECTED, 4) == (1460, 1460)
    assert hosts.mss(ETHERNET, CONNECTED, 6) == (1440, 1440)
    assert hosts.mss(ETHERNET, ENHANCED, 6) == (1984, 1984)
    peer = gateway.peer(CONNECTED)
    assert (peer["mtu"], peer["mss_ipv4"], peer["mss_ipv6"]) == (1500, 1460, 1440)


def test_set_mtu_of_the_ethernet_link_loses_no_ping(gateway, hosts):
    assert hosts.ping(ETHERNET, CONNECTED.ipv4).status == 0
    with hosts.stream(hosts.echo, ETHERNET, CONNECTED) as pings:
        gateway.ctl("set-mtu eth0 1500")
        assert hosts.mss(ETHERNET, CONNECTED) == (1460, 1460)
        gateway.ctl("set-mtu eth0 9000")
        assert hosts.mss(ETHERNET, CONNECTED) == (8960, 8960)
    assert pings.result()["received"] == list(range(pings.result()["sent"]))


def test_set_mode_moves_a_peer_between_rc_and_ud(gateway, hosts, fabric):
    for mode, opcode in [("connected", RC_SEND_ONLY), ("datagram", UD_SEND), ("connected", RC_SEND_ONLY)]:
        gateway.ctl(f"set-mode {CONNECTED.ipv4} {mode}")
        fabric.begin()
        assert hosts.ping(ETHERNET, CONNECTED.ipv4).status == 0
        requests = fabric.packets(f"icmp.type == 8 && ip.dst == {CONNECTED.ipv4}", "infiniband.bth.opcode")
        assert set(requests) == {(str(opcode),)}
        assert gateway.peer(CONNECTED)["mode"] == mode
