"""Changing a peer's mode and MTU harms none of the traffic that is flowing to it."""

from itertools import cycle, islice

from tests.lab.capture import RC_SEND_ONLY, UD_SEND
from tests.lab.topology import CONNECTED, ETHERNET
from tests.lab.waiting import wait_until

# Each step changes the current setting, and the ten steps together combine both modes with each MTU.
CHANGES = [
    ("mode", "datagram"),
    ("mtu", 1500),
    ("mode", "connected"),
    ("mtu", 4000),
    ("mode", "datagram"),
    ("mode", "auto"),
    ("mtu", "auto"),
    ("mode", "connected"),
    ("mode", "datagram"),
    ("mode", "auto"),
]


def wait_for_traffic(gateway):
    """Waits until a few packets have been forwarded, so that every setting carries some traffic."""
    before = gateway.counted("forwarded")
    wait_until(lambda: gateway.counted("forwarded") > before + 5, "packets to cross")


def test_fifty_changes_lose_and_reorder_nothing(gateway, hosts, fabric):
    assert hosts.ping(ETHERNET, CONNECTED.ipv4).status == 0
    with (
        hosts.stream(hosts.tcp, ETHERNET, CONNECTED) as transfer,
        hosts.stream(hosts.udp, ETHERNET, CONNECTED, size=3000) as datagrams,
    ):
        for setting, value in islice(cycle(CHANGES), 50):
            assert gateway.ask(f"Set{setting.title()}", target=CONNECTED.guid, **{setting: str(value)})["changed"]
            wait_for_traffic(gateway)

    assert datagrams.result()["received"] == list(range(datagrams.result()["sent"]))
    assert transfer.result()["received"] == transfer.result()["sent"]
    transports = fabric.packets(f"ip.proto == 17 && ip.dst == {CONNECTED.ipv4}", "infiniband.bth.opcode")
    assert {int(opcode) for (opcode,) in transports} >= {RC_SEND_ONLY, UD_SEND}
