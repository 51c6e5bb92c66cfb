"""Gives the simulated hosts answers to pings and to probes of their ports, each as a test has set it."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from ipaddress import ip_address

from tests.support.stack.network import IPV4, IPV6, Network
from tests.support.stack.packets import ACK, ECHO, ICMP, RST, SYN, TCP, UDP, Packet, parse

_FRAGMENT_HEADER = 44


def accept(packet):
    return packet.answer()


def reset(packet):
    return replace(packet.answer(), flags=RST | ACK)


def ignore(_):
    return None


def reject(kind, sender=None):
    """Returns an answer that sends this ICMP error, from the packet's destination unless `sender` is given."""
    return lambda packet: packet.error(kind, sender or packet.destination)


@dataclass
class Habits:
    """A host has the same habits for the hosts behind it."""

    hears_ping: Callable[[Packet], bool] = lambda _: True
    ports: dict[tuple[int, int], Callable] = field(default_factory=dict)  # the answers, by protocol and port


class AnsweringNetwork(Network):
    def __init__(self, services):
        self.habits = defaultdict(Habits)
        super().__init__(services)

    def _on_packet(self, segment, number, kind, data):
        if _is_fragment(kind, data):
            data = _as_short_ping(data)
        else:
            super()._on_packet(segment, number, kind, data)
        host = next((each for each in self.hosts if (each.segment, each.number) == (segment, number)), None)
        packet = parse(data) if data and kind in {IPV4, IPV6} else None
        if host and packet and (answer := self._answer(self.habits[host], packet)):
            self.send(host, answer)

    @staticmethod
    def _answer(habits, packet):
        if packet.protocol == ICMP and packet.kind == ECHO[packet.version]:
            return replace(packet.answer(), payload=packet.payload) if habits.hears_ping(packet) else None
        if packet.protocol == UDP or (packet.protocol, packet.flags) == (TCP, SYN):
            return habits.ports.get((packet.protocol, packet.port), ignore)(packet)
        return None


def _is_fragment(kind, data):
    return int.from_bytes(data[6:8]) & 0x3FFF if kind == IPV4 else kind == IPV6 and data[6] == _FRAGMENT_HEADER


def _as_short_ping(fragment):
    """Makes a huge ping's first fragment into a ping of 1500 bytes, so that the answer shows that MTU."""
    if fragment[0] >> 4 == 4:
        if int.from_bytes(fragment[6:8]) & 0x1FFF:
            return None
        ends, message, header = (fragment[12:16], fragment[16:20]), fragment[20:28], 20
    elif int.from_bytes(fragment[42:44]) >= 8:
        return None
    else:
        ends, message, header = (fragment[8:24], fragment[24:40]), fragment[48:56], 40
    words = int.from_bytes(message[4:6]), int.from_bytes(message[6:8])
    addresses = (str(ip_address(each)) for each in ends)
    return bytes(Packet(*addresses, ICMP, *words, kind=(message[0], 0), payload=bytes(1500 - header - 8)))
