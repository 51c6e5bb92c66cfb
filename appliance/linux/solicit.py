"""Builds the ARP and ND messages that applianced sends on Linux's behalf.

Linux handles an answer like any other. It keeps using its neighbour entry meanwhile, so a needless request loses no
traffic.
"""

import struct
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from ipaddress import IPv4Address

from appliance.core.addresses import IPAddress, IPInterface
from appliance.linux import frames
from appliance.linux.memberships import solicited_node

_SOLICITATION = 135
# This is enough for a link's own and virtual addresses. A NAT pool can add hundreds more, but no host uses those as its
# router.
_MAX_REASSURANCES = 16


@dataclass(frozen=True, slots=True)
class Ends:
    """The addresses of a twin, and of one of its neighbours."""

    own_mac: bytes
    own: Sequence[IPInterface]
    mac: bytes
    address: IPAddress

    @property
    def source(self) -> IPAddress | None:
        sources = [each for each in self.own if each.version == self.address.version]
        return next((each.ip for each in [*(each for each in sources if self.address in each.network), *sources]), None)


type Message = Callable[[Ends], Iterable[bytes]]


def send(twin: str, own: Sequence[IPInterface], macs: Mapping[IPAddress, str], message: Message) -> None:
    """Sends a message to each neighbour in `macs`."""

    def make(own_mac: bytes) -> Iterator[bytes]:
        for address, mac in macs.items():
            yield from message(Ends(own_mac, own, bytes.fromhex(mac.replace(":", "")), address))

    frames.send(twin, make)


def solicitation(mac: bytes, source: IPAddress, target: IPAddress) -> bytes:
    if target.version == 4:
        return frames.arp_request(mac, source, target)
    return _discovery(mac, source, target, solicited_node(target))


def solicitations(ends: Ends) -> Iterator[bytes]:
    """Yields a request that asks the whole link for the address. Linux would ask only the host that it knows."""
    if ends.source:
        yield solicitation(ends.own_mac, ends.source, ends.address)


def prompts(ends: Ends) -> Iterator[bytes]:
    """Yields a unicast request to the neighbour.

    A bridge may have no IPv4 address. The ARP request then comes from 0.0.0.0, which hosts also answer.
    """
    if ends.address.version == 4:
        yield _addressed(ends, frames.arp_request(ends.own_mac, ends.source or IPv4Address(0), ends.address))
    elif ends.source:
        yield _addressed(ends, _discovery(ends.own_mac, ends.source, ends.address, ends.address))


def reassurances(ends: Ends) -> Iterator[bytes]:
    """Yields ARP replies for our addresses in the neighbour's subnet, so that it need not ask for them."""
    subnets = [each.network for each in ends.own if each.version == 4 and ends.address in each.network]
    for own in [each.ip for each in ends.own if any(each.ip in subnet for subnet in subnets)][:_MAX_REASSURANCES]:
        yield frames.arp_reply(ends.own_mac, own, ends.mac, ends.address)


def _discovery(mac: bytes, source: IPAddress, target: IPAddress, destination: IPAddress) -> bytes:
    body = struct.pack("!4x16sBB6s", target.packed, 1, 1, mac)
    return frames.discovery(mac, source, destination, _SOLICITATION, body)


def _addressed(ends: Ends, frame: bytes) -> bytes:
    return ends.mac + frame[len(ends.mac) :]
