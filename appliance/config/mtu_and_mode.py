"""Checks that an MTU or a mode suits the rest of the config, both for the reader and for set-mtu and set-mode.

Those commands do not read the whole config again, so any new check on either setting belongs here.
"""

from collections.abc import Callable, Iterable, Iterator

from appliance.config.model import DEFAULT_VRF, EthernetConfig, InfinibandConfig, LinkConfig, Rule
from appliance.config.scalars import MIN_IPV6_MTU, DefaultRoutes, Guid, Mode, format_match
from appliance.config.subnets import Subnets
from appliance.core.addresses import IPInterface, IPNetwork, prefixes_of
from appliance.core.limits import MAX_DATAGRAM_MTU, MAX_ETHERNET_MTU

Fault = tuple[str, str, str]  # the key that is wrong, the message and the hint

DEFAULT_HAS_NO_MODE = "mode", "the default routes have no mode", "name their router, if that is on InfiniBand"


def is_too_small_for_ipv6(mtu: int | None) -> bool:
    return mtu is not None and mtu < MIN_IPV6_MTU


def is_too_large_for_mode(mtu: int | None, mode: Mode) -> bool:
    return mtu is not None and mode is Mode.DATAGRAM and mtu > MAX_DATAGRAM_MTU


def link_faults(link: LinkConfig) -> Iterator[Fault]:
    mtu = link.mtu
    if isinstance(link, EthernetConfig):
        if link.mtu > MAX_ETHERNET_MTU:
            yield "mtu", f"MTU {mtu} is too large for Ethernet", f"use {MAX_ETHERNET_MTU} or less"
        if link.vlan_priorities and not link.vlan:
            yield "vlan_priorities", f"{link.name} has no VLAN tag to carry a priority", 'add "vlan:", or remove this'
    elif is_too_large_for_mode(mtu, link.mode):
        hint = f"set the MTU of {link.name} to auto or at most {MAX_DATAGRAM_MTU}, or its mode to auto"
        if mtu == 4096:
            hint = f"use {MAX_DATAGRAM_MTU}: the IPoIB header takes 4 of the fabric's 4096 bytes"
        yield "mtu", f"MTU {mtu} is too large for datagram mode", hint
    yield from address_faults(link, link.addresses, link.name)


def address_faults(link: LinkConfig, addresses: Iterable[IPInterface], owner: str) -> Iterator[Fault]:
    """Checks that the link's MTU suits the addresses. `owner` names what has them: the link itself or its bridge."""
    if is_too_small_for_ipv6(link.mtu) and (own := next((each for each in addresses if each.version == 6), None)):
        yield _too_small(link.mtu, f"{own.ip} on {owner}")


def route_faults(to: IPNetwork, mtu: int | None, members: Iterable[LinkConfig]) -> Iterator[Fault]:
    """Checks that the MTUs along an IPv6 route are large enough. `members` are the links that the route leaves by."""
    if to.version == 6:
        if is_too_small_for_ipv6(mtu):
            yield _too_small(mtu, f"the route to {to}")
        for link in members:
            if is_too_small_for_ipv6(link.mtu):
                message = f"MTU {link.mtu} of {link.name} is too small for IPv6, which the route to {to} uses"
                yield "to", message, f"give {link.name} an MTU of 1280 or more"


def rule_faults(rule: Rule, subnets: Subnets, members: Callable[[str], list[LinkConfig]]) -> Iterator[Fault]:
    """Checks a rule's MTU and mode. `members` maps a bridge's name to its members, and a link's name to that link."""
    match = rule.match

    def is_concerned(link: str) -> bool:
        return not rule.vrf or any((each.vrf or DEFAULT_VRF) == rule.vrf for each in members(link))

    with_ipv6 = (each for each in subnets.first_ipv6.items() if is_concerned(each[0]))
    if isinstance(match, DefaultRoutes):
        if rule.mode:
            yield DEFAULT_HAS_NO_MODE
        if is_too_small_for_ipv6(rule.mtu) and (first := next(with_ipv6, None)):
            yield _too_small(rule.mtu, f"{first[1]} on {first[0]}")
        return
    if isinstance(match, Guid):
        for name, own in with_ipv6 if is_too_small_for_ipv6(rule.mtu) else ():
            if any(isinstance(link, InfinibandConfig) for link in members(name)):
                yield _too_small(rule.mtu, f"{own} on {name}")
                break
        return
    if is_too_small_for_ipv6(rule.mtu) and match.version == 6:
        yield _too_small(rule.mtu, format_match(match))
    if rule.mode:
        holding = (
            each for part in prefixes_of(match) for each in subnets.holding(part.network_address, part.prefixlen)
        )
        links = [link for subnet in holding if is_concerned(subnet.link) for link in members(subnet.link)]
        if links and all(isinstance(link, EthernetConfig) for link in links):
            message = f"{format_match(match)} is on the Ethernet link {links[0].name}, which has no modes"
            yield "mode", message, "name a host on InfiniBand"


def _too_small(mtu: int | None, user: str) -> Fault:
    return "mtu", f"MTU {mtu} is too small for IPv6, which {user} uses", "use 1280 or more"
