"""Decides which address the gateway sends ICMP errors from, and which gateway of a group answers for a pool."""

from ipaddress import IPv4Address

from appliance.config.claims import Pool, VirtualGroup
from appliance.config.model import BridgeConfig, Config, LinkConfig
from appliance.core.addresses import IPAddress

# A router that has no IPv4 address sends its ICMP errors from this one (RFC 7600).
_DUMMY = IPv4Address("192.0.0.8")


def icmp_sources(config: Config, link: LinkConfig | BridgeConfig) -> dict[int, IPAddress]:
    """Returns the source address of the link's ICMP errors, by IP version.

    A link that has no address of one version borrows one from another link of its VRF, as Linux does.
    """
    lenders = (link, *(other for other in config.twinned if other.vrf == link.vrf))
    usable = [own.ip for each in lenders for own in each.addresses if own.version == 4 or not own.is_link_local]
    return {address.version: address for address in reversed([*usable, _DUMMY])}


def pool_groups(config: Config, pool: Pool) -> list[VirtualGroup]:
    """Returns the groups of virtual addresses whose master answers for the pool.

    These are the groups that have an address in the pool, or else the groups on the pool's link, or else all groups.
    """
    on_link = [group for group in config.virtual_groups if pool.link in group.links]
    within = [group for group in on_link if any(each in pool.addresses for each in group.on(pool.link))]
    return within or on_link or config.virtual_groups


def balanced_on(config: Config, link: str) -> list[IPAddress]:
    return [address for group in config.virtual_groups if group.is_balanced for address in group.on(link)]
