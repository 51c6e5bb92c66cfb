"""Works out which ports are in which partition under our own subnet manager.

Two limited members of a partition cannot reach each other, and any other two members can. A tenant is a VRF, and its
hosts are the `members` of its links' partitions.
"""

import hashlib
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from enum import StrEnum

from appliance.config.model import Config, EthernetConfig, InfinibandConfig
from appliance.core.addresses import DEFAULT_PKEY, PARTITION_MASK
from appliance.features.opensm.config import SUBNET_MANAGER, Partition
from appliance.runtime.pairing import PortClaim


class Membership(StrEnum):
    FULL = "full"
    LIMITED = "limited"


@dataclass(frozen=True, slots=True)
class PartitionMembers:
    pkey: int
    mtu: int
    everyone: Membership | None  # the membership of all ports that are not named below
    full: frozenset[int] = frozenset()
    limited: frozenset[int] = frozenset()


def _links(config: Config) -> Iterator[tuple[int, InfinibandConfig]]:
    """Yields each InfiniBand link with its P_Key.

    A link without `pkey` uses its port's first partition, and under our manager that is always the default one.
    """
    return ((link.pkey or DEFAULT_PKEY, link) for link in config.links if isinstance(link, InfinibandConfig))


def _listed(config: Config) -> dict[int, frozenset[int]]:
    """Returns the port GUIDs of each partition that lists `members`, by P_Key."""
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


def partition_members(config: Config, gateways: frozenset[int]) -> list[PartitionMembers]:
    """Returns the members of every partition.

    `gateways` has all of our own and our partners' ports. They are full members of every partition, because a link may
    move to any of them.
    """
    manager = SUBNET_MANAGER.of(config)
    assert manager, "only our own manager has rosters"
    # The links of every port count, because several of our ports may be on one fabric, which has only one master.
    pkeys = DEFAULT_PKEY, *(pkey for pkey, _ in _links(config))
    partitions = {pkey: Partition(pkey, manager.mtu) for pkey in pkeys}
    partitions |= {each.pkey: each for each in manager.partitions}
    listed, tenants = _listed(config), tenant_ports(config) - gateways
    return [
        # Every port needs the default partition, to reach the subnet manager.
        PartitionMembers(
            pkey, each.mtu, Membership.LIMITED if pkey == DEFAULT_PKEY else None, full=listed[pkey] | gateways
        )
        if pkey in listed
        # Tenants could reach each other through any partition that includes every port, not only the default one. So
        # they are limited members of all such partitions.
        else PartitionMembers(pkey, each.mtu, Membership.FULL, limited=tenants)
        for pkey, each in partitions.items()
    ]


def fingerprint(config: Config) -> int:
    """Returns a 31-bit hash that is the same on gateways which keep the same tenants apart."""
    members = sorted((pkey, sorted(ports)) for pkey, ports in _listed(config).items())
    return int.from_bytes(hashlib.sha256(repr((members, sorted(_of_tenants(config)))).encode()).digest()[:4]) >> 1


def open_tenants(config: Config) -> Iterator[str]:
    """Yields a warning for each tenant that no subnet manager could keep apart with these partitions."""
    listed = _listed(config)
    for pkey, link in _links(config) if SUBNET_MANAGER.of(config) else ():
        if link.vrf and (pkey == DEFAULT_PKEY or pkey not in listed):
            cure = f'give {link.name} a "pkey" of its own' if pkey == DEFAULT_PKEY else 'list its "members"'
            yield (
                f"every port is in partition {pkey & PARTITION_MASK:#06x}, so VRF {link.vrf} is not kept apart "
                f"on the fabric; {cure}"
            )


class PortClaimCheck:
    """Decides whether to believe a hello which says that a port belongs to our partner.

    A partner's port becomes a full member of every partition, and any host can send such a hello.
    """

    def __init__(self, config: Config) -> None:
        ethernet = (link for link in config.links if isinstance(link, EthernetConfig) and link.bridge is None)
        self._beyond_the_fabric = {link.name for link in ethernet if link.vrf is None}
        self._listed = _listed(config)
        # For each partition with `members`, this holds the twins on which only hosts that already reach it can send.
        self._inside: dict[int, set[str]] = {pkey: set() for pkey in self._listed}
        for pkey, link in _links(config):
            if pkey in self._listed and pkey != DEFAULT_PKEY:
                self._inside[pkey].add(link.bridge or link.name)

    def admit(self, port: int, heard_on: Collection[str]) -> bool:
        """Returns whether to believe the claim to `port`, which was heard on these twins.

        We believe it if it came over an Ethernet link on which neither a tenant nor a host of the fabric can send. We
        also believe it if it gains the sender nothing, because it can already reach each partition with `members`.
        """
        return not self._beyond_the_fabric.isdisjoint(heard_on) or all(
            port in members or not self._inside[pkey].isdisjoint(heard_on) for pkey, members in self._listed.items()
        )


def partner_ports(
    config: Config, claims: Iterable[PortClaim], known: Mapping[int, frozenset[int]], is_one_silent: bool = False
) -> dict[int, frozenset[int]]:
    """Returns the partners' ports for each redundancy group. A partner that is silent keeps the ports that it had."""
    heard_on: dict[int, set[str]] = {}
    named: dict[int, set[int]] = {group.id: set() for group in config.virtual_groups}
    for claim in claims:
        for number in claim.groups & named.keys():
            named[number].update(claim.ports)
            for port in claim.ports:
                heard_on.setdefault(port, set()).add(claim.twin)
    doors = PortClaimCheck(config)
    believed = {port for port, twins in heard_on.items() if doors.admit(port, twins)}
    found = {number: frozenset(ports & believed) or known.get(number) for number, ports in named.items()}
    kept = known if is_one_silent else {}
    return {number: ports.union(kept.get(number, ())) for number, ports in found.items() if ports}
