"""Decides what a router advertisement says and when it is sent (RFC 4861). There is no I/O here."""

import math
import struct
from collections.abc import Iterator
from dataclasses import dataclass, replace
from random import uniform

from appliance.config.model import Config
from appliance.config.scalars import MIN_IPV6_MTU
from appliance.core.addresses import IPAddress, IPNetwork
from appliance.features.dhcp.config.dns import DNS
from appliance.features.dhcp.config.ipv6 import ADVERTISEMENTS, DHCPV6, shared_link_local
from appliance.features.dhcp.config.shared import ToldMtu, virtual_by_link

SOLICITATION, ADVERTISEMENT = 133, 134
_PREFIX, _MTU, _NAME_SERVERS = 3, 5, 25
_MANAGED_AND_OTHER = 0xC0
_ON_LINK, _AUTONOMOUS = 0x80, 0x40
# These are in seconds. The router's lifetime is the longest that is allowed, since the dataplane goes on forwarding
# while applianced is stopped.
_ROUTER_LIFETIME, _PREFERRED_LIFETIME, _VALID_LIFETIME = 9000, 14400, 86400
_LEAST_GAP, _USUAL_GAPS = 3.0, (200.0, 600.0)
_REPEATS = 3


@dataclass(frozen=True, slots=True)
class Advertisement:
    source: IPAddress | None  # None stands for the link's own link-local address.
    is_router: bool
    is_managed: bool  # Hosts are to ask DHCPv6.
    slaac: bool
    mtu: ToldMtu
    prefixes: tuple[IPNetwork, ...]
    name_servers: tuple[IPAddress, ...]

    def withdrawn(self) -> "Advertisement":
        return replace(self, is_router=False, is_managed=False, mtu=None, prefixes=(), name_servers=())

    def body(self, mtu: int | None, former: "Advertisement | None" = None) -> bytes:
        """Returns the message after its checksum. What only `former` has is announced as expired.

        There is no link address in it. Each host asks for that, and so is told its own seat, or the owner of its share.
        """
        flags, lifetime = _MANAGED_AND_OTHER * self.is_managed, _ROUTER_LIFETIME * self.is_router
        parts = [struct.pack("!xBH8x", flags, lifetime), *self._options(is_valid=True)]
        if mtu and mtu >= MIN_IPV6_MTU:
            parts.append(struct.pack("!BB2xI", _MTU, 1, mtu))
        if former:
            prefixes = tuple(each for each in former.prefixes if each not in self.prefixes)
            servers = tuple(each for each in former.name_servers if each not in self.name_servers)
            parts += replace(former, prefixes=prefixes, name_servers=servers)._options(is_valid=False)
        return b"".join(parts)

    def _options(self, is_valid: bool) -> Iterator[bytes]:
        lifetimes = _VALID_LIFETIME * is_valid, _PREFERRED_LIFETIME * is_valid
        for each in self.prefixes:
            flags = _ON_LINK | _AUTONOMOUS * (self.slaac and each.prefixlen == 64)
            yield struct.pack("!4B2I4x16s", _PREFIX, 4, each.prefixlen, flags, *lifetimes, each.network_address.packed)
        if self.name_servers:
            yield struct.pack("!BB2xI", _NAME_SERVERS, 1 + 2 * len(self.name_servers), _ROUTER_LIFETIME * is_valid)
            yield from (each.packed for each in self.name_servers)


def advertisements(config: Config) -> dict[str, Advertisement]:
    """Returns what is to be advertised, by link."""
    found, virtual = {}, virtual_by_link(config)
    relaying, forwarding = {each.link for each in DHCPV6.of(config)}, set(DNS.of(config).links)
    for each in ADVERTISEMENTS.of(config):
        own = [x for x in config.addresses_on(each.link) if x.version == 6 and not x.is_link_local]
        shared = sorted((x for x in virtual.get(each.link, ()) if x.version == 6), key=int)
        source = shared_link_local(shared)
        found[each.link] = Advertisement(
            source,
            # A stored config starts even if it conflicts, but must not tie hosts to one gateway of a group.
            is_router=each.default_route and bool(source or not virtual),
            is_managed=each.link in relaying,
            slaac=each.slaac,
            mtu=each.mtu,
            prefixes=tuple(dict.fromkeys(x.network for x in own if x.network.num_addresses > 1)),
            name_servers=each.dns or ((shared[0] if shared else own[0].ip,) if each.link in forwarding else ()),
        )
    return found


class Schedule:
    """Says when a link's next advertisement is due. However often hosts ask, they get one every few seconds at most."""

    def __init__(self) -> None:
        self.due = -math.inf
        self.repeats_left = _REPEATS  # News is repeated, since any one advertisement may be lost.
        self._last = -math.inf

    def on_solicited(self) -> None:
        self.due = self._last + _LEAST_GAP

    def on_news(self) -> None:
        self.repeats_left = _REPEATS
        self.on_solicited()

    def on_sent(self, now: float) -> None:
        self._last, self.repeats_left = now, max(self.repeats_left - 1, 0)
        self.due = now + (_LEAST_GAP if self.repeats_left else uniform(*_USUAL_GAPS))
