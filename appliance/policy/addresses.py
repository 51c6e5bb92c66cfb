"""Decides which address the gateway sends ICMP errors from, and which gateway of a group answers for a pool."""

from collections import defaultdict
from collections.abc import Iterable
from ipaddress import IPv4Address

from appliance.config.claims import Pool, VirtualGroup
from appliance.config.model import Config
from appliance.core.addresses import IPAddress

# A router that has no IPv4 address sends its ICMP errors from this one (RFC 7600).
_DUMMY = IPv4Address("192.0.0.8")


def icmp_sources(config: Config) -> dict[str, dict[int, IPAddress]]:
    """Returns the source address of each link's ICMP errors, by IP version.

    A link that has no address of one version borrows one from another link of its VRF, as Linux does.
    """
    lent: dict[str | None, dict[int, IPAddress]] = {}
    own: dict[str, dict[int, IPAddress]] = {}
    for link in reversed(config.twinned):
        usable = (each.ip for each in reversed(link.addresses) if each.version == 4 or not each.is_link_local)
        own[link.name] = {address.version: address for address in usable}
        lent.setdefault(link.vrf, {4: _DUMMY}).update(own[link.name])
    return {link.name: lent[link.vrf] | own[link.name] for link in config.twinned}


def pools_by_link(pools: Iterable[Pool]) -> defaultdict[str, list[Pool]]:
    found = defaultdict(list)
    for pool in pools:
        found[pool.link].append(pool)
    return found


def pool_groups(config: Config, pool: Pool) -> list[VirtualGroup]:
    """Returns the groups of virtual addresses whose master answers for the pool.

    These are the groups that have an address in the pool, or else the groups on the pool's link, or else all groups.
    """
    on_link = [group for group in config.virtual_groups if pool.link in group.links]
    within = [group for group in on_link if any(each in pool.addresses for each in group.on(pool.link))]
    return within or on_link or config.virtual_groups


def balanced_on(config: Config, link: str) -> list[IPAddress]:
    return [address for group in config.virtual_groups if group.is_balanced for address in group.on(link)]
