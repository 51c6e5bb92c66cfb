"""Works out from which addresses VRRP and hellos are accepted. VRRP has no authentication, so this is its guard."""

from collections.abc import Iterator, Sequence

from appliance.config.claims import Conflict, VirtualGroup
from appliance.config.model import Config
from appliance.core.addresses import IPAddress, IPInterface

_LINK_LOCAL = "fe80::/10"  # Release a6a7f3e sends from its link-local address.


def version_on(group: VirtualGroup, link: str) -> int:
    """Returns the IP version of the group's adverts on a link. One election moves the addresses of both versions."""
    return min(address.version for address in group.in_subnets_of(link))


def own_source(config: Config, group: VirtualGroup, link: str) -> IPInterface:
    """Returns the address that our adverts and hellos come from. It is one from the config, so partners can list it."""
    shared = [each for each in group.in_subnets_of(link) if each.version == version_on(group, link)]
    own = config.addresses_on(link)
    return next((each for each in own if any(address in each.network for address in shared)), own[0])


def allowed(config: Config, link: str, listed: Sequence[IPAddress], version: int) -> list[str]:
    """Returns the partners' addresses on the link. If the config names no partner, it returns the link's subnets."""
    subnets = {each.network: None for each in config.addresses_on(link) if each.version == version}
    if partners := dict.fromkeys((*listed, *config.partner_addresses)):
        own = {each.ip for each in config.addresses_on(link)}
        fitting = (each for each in partners if each.version == version and each not in own)
        return [str(each) for each in fitting if each.is_link_local or any(each in subnet for subnet in subnets)]
    return [*map(str, subnets), *[_LINK_LOCAL] * (version == 6)]


def conflicts(
    config: Config, group: VirtualGroup, election_links: Sequence[str], listed: Sequence[IPAddress]
) -> Iterator[Conflict]:
    """A partner that is left out on one link would be heard on the others alone, until one of those fails."""
    for link in election_links if listed else ():
        if not allowed(config, link, listed, version_on(group, link)):
            subnet = own_source(config, group, link).network
            yield Conflict(
                group, "partners", f"no partner has an address on {link}", f"add their addresses in {subnet}"
            )
    shared = {each.address for each in group.addresses if not each.vrf}
    for address in shared.intersection(listed):
        yield Conflict(group, "partners", f"{address} is a virtual address", "list the partners' own addresses")
