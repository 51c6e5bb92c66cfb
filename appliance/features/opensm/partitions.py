"""Who is in which partition under our own subnet manager.

Two limited members of a partition cannot reach each other, and every other two members can. A tenant is a VRF, and its
hosts are the `members` of the partitions of its links.
"""

import hashlib
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from enum import StrEnum

from appliance.config.model import Config, EthernetConfig, InfinibandConfig
from appliance.core.addresses import FULL_MEMBER, PARTITION_MASK
from appliance.features.opensm.config import SUBNET_MANAGER, Partition
from appliance.runtime.pairing import PortClaim

DEFAULT_PKEY = PARTITION_MASK | FULL_MEMBER


class Membership(StrEnum):
    FULL = "full"
    LIMITED = "limited"


@dataclass(frozen=True, slots=True)
class Roster:
    pkey: int
    mtu: int
    everyone: Membership | None  # that of the ports which are not named below
    full: frozenset[int] = frozenset()
    limited: frozenset[int] = frozenset()


def _links(config: Config) -> Iterator[tuple[int, InfinibandConfig]]:
    """Each with its partition. Our manager makes the default one every port's first."""
    return ((link.pkey or DEFAULT_PKEY, link) for link in config.links if isinstance(link, InfinibandConfig))


def _listed(config: Config) -> dict[int, frozenset[int]]:
    """The partitions that have `members`."""
    partitions = manager.partitions if (manager := SUBNET_MANAGER.of(config)) else ()
    return {
        each.pkey: frozenset(guid.value for guid in each.members) for each in partitions if each.members is not None
    }


def _of_tenants(config: Config) -> dict[int, frozenset[int]]:
    listed = _listed(config)
    return {pkey: listed[pkey] for pkey, link in _links(config) if link.vrf and pkey in listed}


def keeps_tenants_apart(config: Config) -> bool:
    return bool(_of_tenants(config))


def tenant_ports(config: Config) -> frozenset[int]:
    return frozenset().union(*_of_tenants(config).values())


def rosters(config: Config, gateways: frozenset[int]) -> list[Roster]:
    """`gateways` are all ports of ours and of our partners, since a link may move to any of them."""
    manager = SUBNET_MANAGER.of(config)
    assert manager, "only our own manager has rosters"
    # The links of every port count, since several ports may be on one fabric, which has only one master.
    pkeys = DEFAULT_PKEY, *(pkey for pkey, _ in _links(config))
    partitions = {pkey: Partition(pkey, manager.mtu) for pkey in pkeys}
    partitions |= {each.pkey: each for each in manager.partitions}
    listed, tenants = _listed(config), tenant_ports(config) - gateways
    return [
        # Every port needs the default partition, to reach the subnet manager.
        Roster(pkey, each.mtu, Membership.LIMITED if pkey == DEFAULT_PKEY else None, full=listed[pkey] | gateways)
        if pkey in listed
        # Tenants could meet in any partition that has every port, and not only in the default one.
        else Roster(pkey, each.mtu, Membership.FULL, limited=tenants)
        for pkey, each in partitions.items()
    ]


def fingerprint(config: Config) -> int:
    """A number of 31 bits that is the same on gateways which keep the same tenants apart."""
    members = sorted((pkey, sorted(ports)) for pkey, ports in _listed(config).items())
    return int.from_bytes(hashlib.sha256(repr((members, sorted(_of_tenants(config)))).encode()).digest()[:4]) >> 1


def open_tenants(config: Config) -> Iterator[str]:
    """Warns of the tenants that no subnet manager could keep apart with these partitions."""
    listed = _listed(config)
    for pkey, link in _links(config) if SUBNET_MANAGER.of(config) else ():
        if link.vrf and (pkey == DEFAULT_PKEY or pkey not in listed):
            cure = f'give {link.name} a "pkey" of its own' if pkey == DEFAULT_PKEY else 'list its "members"'
            yield (
                f"every port is in partition {pkey & PARTITION_MASK:#06x}, so VRF {link.vrf} is not kept apart "
                f"on the fabric; {cure}"
            )


class Doors:
    """Judges a claim to be a partner's port, which opens every partition. Any host can send a hello that makes one."""

    def __init__(self, config: Config) -> None:
        ethernet = [link for link in config.links if isinstance(link, EthernetConfig) and link.bridge is None]
        self._beyond_the_fabric = {link.name for link in ethernet if link.vrf is None}
        self._listed = _listed(config)
        # For each partition with `members`, the twins on which only its own side can speak.
        self._inside: dict[int, set[str]] = {pkey: set() for pkey in self._listed}
        for pkey, link in _links(config):
            if pkey in self._listed and pkey != DEFAULT_PKEY:
                self._inside[pkey] |= {link.bridge or link.name, *(e.name for e in ethernet if e.vrf == link.vrf)}

    def admit(self, port: int, heard_on: Collection[str]) -> bool:
        """If the claim comes from where no host of the fabric or of a tenant can speak, or gains its maker nothing."""
        return not self._beyond_the_fabric.isdisjoint(heard_on) or all(
            port in members or not self._inside[pkey].isdisjoint(heard_on) for pkey, members in self._listed.items()
        )


def partner_ports(
    config: Config, claims: Iterable[PortClaim], known: Mapping[int, frozenset[int]]
) -> dict[int, frozenset[int]]:
    """Returns the partner's ports for each redundancy group. A partner that is silent keeps the ports that it had."""
    heard_on: dict[int, set[str]] = {}
    named: dict[int, set[int]] = {group.id: set() for group in config.virtual_groups}
    for claim in claims:
        for number in claim.groups & named.keys():
            named[number].update(claim.ports)
            for port in claim.ports:
                heard_on.setdefault(port, set()).add(claim.twin)
    doors = Doors(config)
    believed = {port for port, twins in heard_on.items() if doors.admit(port, twins)}
    found = {number: frozenset(ports & believed) or known.get(number) for number, ports in named.items()}
    return {number: ports for number, ports in found.items() if ports}
