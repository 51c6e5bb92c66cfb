"""Which of its addresses the gateway uses for what."""

from ipaddress import IPv4Address

from appliance.config.claims import Pool, VirtualGroup
from appliance.config.model import BridgeConfig, Config, LinkConfig
from appliance.core.addresses import IPAddress

# What a router without any IPv4 address sends its errors from (RFC 7600).
_DUMMY = IPv4Address("192.0.0.8")


def icmp_sources(config: Config, link: LinkConfig | BridgeConfig) -> dict[int, IPAddress]:
    """By IP version. A link without an address of a family borrows one from its VRF, as Linux does."""
    lenders = (link, *(other for other in config.twinned if other.vrf == link.vrf))
    usable = [own.ip for each in lenders for own in each.addresses if own.version == 4 or not own.is_link_local]
    return {address.version: address for address in reversed([*usable, _DUMMY])}


def pool_groups(config: Config, pool: Pool) -> list[VirtualGroup]:
    """Returns the groups whose master answers for the pool: one with an address in it, or else those of its link."""
    on_link = [group for group in config.virtual_groups if pool.link in group.links]
    within = [group for group in on_link if any(each in pool.addresses for each in group.on(pool.link))]
    return within or on_link or config.virtual_groups
