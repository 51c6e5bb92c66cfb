"""Declares and checks the config sections `router_advertisements` and `dhcpv6`."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from appliance.config import kinds, values
from appliance.config.claims import Conflict, OtherHosts
from appliance.config.keys import key
from appliance.config.links import LinkReader
from appliance.config.model import Config, Section
from appliance.config.scalars import MIN_IPV6_MTU
from appliance.config.subnets import Subnets
from appliance.config.syntax.nodes import Node
from appliance.core.addresses import IPAddress
from appliance.core.errors import Refused
from appliance.features.dhcp.config.shared import (
    ToldMtu,
    arriving_in,
    is_virtual,
    told_mtu,
    virtual_by_link,
    virtual_by_vrf,
)

# With these limits an advertisement fits 1280 bytes, even with as many prefixes again that are being withdrawn.
MAX_PREFIXES, MAX_NAME_SERVERS = 16, 4
# This nftables match selects a server's answers to a relay: the first byte after the UDP header is 13 (RELAY-REPL).
_RELAY_REPLY = "@th,64,8 13"


def _parse_ipv6(text: str) -> IPAddress:
    if (address := values.parse_address(text)).version != 6:
        raise Refused(f"{text} is an IPv4 address", "name an IPv6 address")
    return address


_SERVERS = kinds.one_or_more(kinds.scalar(_parse_ipv6), '["2001:db8::53"]')


@dataclass(frozen=True, slots=True)
class AdvertisementConfig:
    link: str
    mtu: ToldMtu = key(
        told_mtu(MIN_IPV6_MTU), "The MTU to announce. auto is one that every host of the link can use.", default="auto"
    )
    slaac: bool = key(kinds.SWITCH, "With on, hosts make their own addresses in the link's /64 subnets.", default=True)
    default_route: bool = key(kinds.SWITCH, "With off, the gateway is not the hosts' default router.", default=True)
    dns: tuple[IPAddress, ...] = key(
        _SERVERS, "The name servers to announce. By default the gateway, if it forwards DNS there.", default=()
    )


@dataclass(frozen=True, slots=True)
class RelayConfig:
    link: str
    relay: tuple[IPAddress, ...] = key(_SERVERS, "The servers to pass requests to.", required=True)


def _subnets(reader: LinkReader, name: Node) -> Subnets | None:
    """Returns the IPv6 subnets of the link that the node names. Without any, it reports a mistake."""
    if (link := reader.find_twinned(name)) is None:
        return None
    if not (own := reader.subnets_of(link, 6, with_link_local=False)) and reader.are_subnets_complete:
        reader.document.report(name, f"{link.name} has no IPv6 subnet", "give it an address in one")
    return own


def _read_advertisements(reader: LinkReader, node: Node) -> tuple[AdvertisementConfig, ...]:
    found = []
    for name, item in reader.document.entries(node, "router_advertisements", "ib0: {mtu: auto}"):
        own = _subnets(reader, name)
        settings = reader.read(AdvertisementConfig, item, f"advertisements on {name.value}", "{mtu: auto}")
        if not own:
            continue
        wanted = AdvertisementConfig(name.value, **settings.values)
        if len(wanted.dns) > MAX_NAME_SERVERS:
            settings.report("dns", f"only {MAX_NAME_SERVERS} name servers can be announced", "name fewer")
        if len({each.own.network for each in own}) > MAX_PREFIXES:
            reader.document.report(name, f"only {MAX_PREFIXES} subnets can be advertised", f"give {name.value} fewer")
        reader.document.origins.append((wanted, {"link": name}))
        found.append(wanted)
    return tuple(found)


def _read_relays(reader: LinkReader, node: Node) -> tuple[RelayConfig, ...]:
    found, example = [], '{relay: "2001:db8::547"}'
    for name, item in reader.document.entries(node, "dhcpv6", f"ib0: {example}"):
        own = _subnets(reader, name)
        settings = reader.read(RelayConfig, item, f"DHCPv6 on {name.value}", example)
        if not (settings.check_complete() and own):
            continue
        relay, vrf = RelayConfig(name.value, **settings.values), reader.twinned(name.value).vrf
        for server in relay.relay:
            if server.is_link_local:
                settings.report("relay", f"{server} is link-local", "name an address that the gateway has a route to")
            elif reader.subnets.owner_in(vrf, server):
                settings.report("relay", f"{server} is the gateway's own address", "name the DHCPv6 server")
            elif own.covering(server):
                settings.report("relay", f"{server} is on {relay.link} itself", "hosts there reach it without a relay")
        found.append(settings.gave(relay))
    return tuple(found)


def shared_link_local(virtual: Iterable[IPAddress]) -> IPAddress | None:
    """Returns the one of a link's virtual addresses from which a group advertises."""
    return min((each for each in virtual if each.version == 6 and each.is_link_local), default=None)


class _Advertisements(Section[tuple[AdvertisementConfig, ...]]):
    def conflicts(self, config: Config) -> Iterator[Conflict]:
        """A host takes the source of an advertisement for its router, so in a group that must move with the master."""
        virtual = virtual_by_link(config)
        for each in self.of(config) if virtual else ():
            if each.default_route and not shared_link_local(virtual.get(each.link, ())):
                message = f"hosts on {each.link} would keep this gateway as their router after a failover"
                yield Conflict(each, "link", message, f'add "fe80::1%{each.link}" to the addresses of the group')


class _Relays(Section[tuple[RelayConfig, ...]]):
    def conflicts(self, config: Config) -> Iterator[Conflict]:
        virtual = virtual_by_vrf(config)
        for each in self.of(config):
            for address in (x for x in virtual.get(config.vrf_of(each.link), ()) if x in each.relay):
                yield Conflict(each, "relay", is_virtual(address), "name the DHCPv6 server")

    def other_hosts(self, config: Config) -> Iterator[OtherHosts]:
        for each in self.of(config):
            yield from (OtherHosts(config.vrf_of(each.link), server, "a DHCPv6 server") for server in each.relay)

    def openings(self, config: Config) -> Iterator[str]:
        for each in self.of(config):
            yield f"{config.arriving_by(each.link)} ip6 daddr ff02::1:2 udp dport 547 accept"
        for vrf in dict.fromkeys(config.vrf_of(each.link) for each in self.of(config)):
            yield f"{arriving_in(config, vrf)} meta nfproto ipv6 udp dport 547 {_RELAY_REPLY} accept"


ADVERTISEMENTS = _Advertisements(
    "router_advertisements",
    kinds.by_link(AdvertisementConfig, _read_advertisements),
    "IPv6 router advertisements, by the name of their link or bridge.",
    default=(),
)
DHCPV6 = _Relays(
    "dhcpv6", kinds.by_link(RelayConfig, _read_relays), "A DHCPv6 relay, by the name of its link or bridge.", default=()
)
