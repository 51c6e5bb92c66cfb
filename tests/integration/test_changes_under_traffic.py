"""Changing a peer's mode and MTU harms none of the traffic that is flowing to it."""

from itertools import cycle, islice

from tests.lab.capture import RC_SEND_ONLY, UD_SEND
from tests.lab.topology import CONNECTED, ETHERNET

# Each step is a change, and the ten together meet both modes with each MTU.
CHANGES = [
    ("set-mode", "datagram"),
    ("set-mtu", 1500),
    ("set-mode", "connected"),
    ("set-mtu", 4000),
    ("set-mode", "datagram"),
    ("set-mode", "auto"),
    ("set-mtu", "auto"),
    ("set-mode", "connected"),
    ("set-mode", "datagram"),
    ("set-mode", "auto"),
]


def test_fifty_changes_lose_and_reorder_nothing(gateway, hosts, fabric):
    assert hosts.ping(ETHERNET, CONNECTED.ipv4).status == 0
    with (
        hosts.stream(hosts.tcp, ETHERNET, CONNECTED) as transfer,
        hosts.stream(hosts.udp, ETHERNET, CONNECTED, size=3000) as datagrams,
    ):
        for command, value in islice(cycle(CHANGES), 50):
            assert gateway.ctl(f"{command} {CONNECTED.guid} {value}")["changed"]

    assert datagrams.result()["received"] == list(range(datagrams.result()["sent"]))
    assert transfer.result()["received"] == transfer.result()["sent"]
    transports = fabric.packets(f"ip.proto == 17 && ip.dst == {CONNECTED.ipv4}", "infiniband.bth.opcode")
    assert {int(opcode) for (opcode,) in transports} >= {RC_SEND_ONLY, UD_SEND}
