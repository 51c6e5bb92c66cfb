"""Defines the hello, which is the message that the gateways of a group send each other.

Hellos inform `status`, the gateways that are not master, and our subnet manager. They do not elect the master, which
VRRP alone does.
"""

import json
from collections.abc import Collection, Mapping
from dataclasses import asdict, dataclass, field
from enum import StrEnum
from ipaddress import ip_address

from appliance.core.addresses import AddressRange, IPAddress, checked_guid
from appliance.core.limits import SHARE_COUNT
from appliance.core.text import plain
from appliance.core.varlink import Json
from appliance.features.redundancy.config.groups import MAX_REDUNDANCY_GROUPS
from appliance.features.redundancy.shares import PLACES
from appliance.features.redundancy.standing import LinkState

HOSTS_PER_HELLO = 24
PORTS_PER_HELLO = 32
LINKS_PER_HELLO = 32  # Release a6a7f3e reads only 4096 bytes of a hello.
_POOL_ENDS_PER_HELLO = 16
WITNESSES_PER_HELLO = 3
_LONGEST_TEXT = 200


class Role(StrEnum):
    MASTER = "master"
    BACKUP = "backup"
    STANDBY = "standby"  # The gateway claims no address until `applianctl takeover`.
    DRAINED = "drained"
    FAULT = "fault"


@dataclass(frozen=True, slots=True)
class Share:
    """A gateway's part in a balanced group."""

    place: int | None
    owned: tuple[int, ...]
    changes: int = 0  # how often `owned` has changed, so that a change shows even if its hello was lost

    @classmethod
    def decode(cls, said: Json) -> "Share":
        place = next((each for each in range(PLACES) if each == said["place"]), None)
        return cls(place, tuple(each for each in range(SHARE_COUNT) if each in said["owned"]), said["changes"] & 0xFFFF)


@dataclass(frozen=True, slots=True)
class Hello:
    """What a gateway says about itself on one link."""

    name: str
    roles: Mapping[int, Role]  # by group
    settings: Mapping[str, str]
    hosts: tuple[IPAddress, ...] = ()  # some of the hosts on the link, from a bridge's master or a balanced group
    ports: tuple[int, ...] = ()  # the GUIDs of the sender's InfiniBand ports
    pools: tuple[IPAddress, ...] = ()  # the first and last address of each NAT pool that the sender answers for
    sessions: str = ""  # how far the sender is with carrying sessions over
    sender: str = ""  # This is the same on all links. Unlike the name, it differs between any two gateways.
    links: Mapping[str, LinkState] = field(default_factory=dict)  # by `common_name`
    shares: Mapping[int, Share] = field(default_factory=dict)  # by group
    witnesses: tuple[IPAddress, ...] = ()  # some hosts that answer the sender's probes on this link

    def encode(self) -> bytes:
        said = asdict(self) | {"ports": self.ports[:PORTS_PER_HELLO], "pools": self.pools[:_POOL_ENDS_PER_HELLO]}
        said["witnesses"] = self.witnesses[:WITNESSES_PER_HELLO]
        return json.dumps(said, default=str, separators=(",", ":")).encode()

    @classmethod
    def decode(cls, datagram: bytes) -> "Hello | None":
        """Returns the hello, or None if it is malformed. Unknown keys are ignored, so later releases can add some."""
        try:
            said = json.loads(datagram)
            hello = cls(
                plain(said["name"][:_LONGEST_TEXT]),
                {int(number): Role(role) for number, role in said["roles"].items()},
                {key: plain(value[:_LONGEST_TEXT]) for key, value in said["settings"].items()},
                tuple(ip_address(str(each)) for each in said["hosts"][:HOSTS_PER_HELLO]),
                tuple(map(checked_guid, said.get("ports", [])[:PORTS_PER_HELLO])),
                tuple(ip_address(str(each)) for each in said.get("pools", [])[:_POOL_ENDS_PER_HELLO]),
                plain(said.get("sessions", "")[:_LONGEST_TEXT]),
                plain(said.get("sender", "")[:_LONGEST_TEXT]),
                {name: LinkState(state) for name, state in said.get("links", {}).items()},
                {int(number): Share.decode(each) for number, each in said.get("shares", {}).items()},
                tuple(ip_address(str(each)) for each in said.get("witnesses", [])[:WITNESSES_PER_HELLO]),
            )
        except (ValueError, TypeError, KeyError, AttributeError, RecursionError):
            return None
        groups = max(len(hello.roles), len(hello.shares))
        return hello if groups <= MAX_REDUNDANCY_GROUPS and len(hello.links) <= LINKS_PER_HELLO else None


def pool_clash(roles: Mapping[int, Role], pools: Collection[AddressRange], theirs: Hello) -> str | None:
    """Returns a problem if the partner answers for an address of our NAT pools too.

    That can happen with two groups, when each gateway is master of one. So it counts only if the partner is master of a
    group of which we are not. Otherwise a failover is under way, and the partner's last hello is just out of date.
    """
    has_own_group = any(role is Role.MASTER is not roles.get(group) for group, role in theirs.roles.items())
    shared = next((end for end in theirs.pools if has_own_group and any(end in pool for pool in pools)), None)
    cure = "give each gateway a pool of its own, or put a virtual address in each pool"
    return f"{theirs.name} answers for {shared} of our NAT pool too; {cure}" if shared else None
