"""Defines the hello, which is the message that the two gateways of a pair send each other.

Hellos inform `status`, the gateway that is not master, and our subnet manager. They do not elect the master, which VRRP
alone does.
"""

import json
from collections.abc import Collection, Mapping
from dataclasses import asdict, dataclass
from enum import StrEnum
from ipaddress import ip_address

from appliance.core.addresses import AddressRange, IPAddress, checked_guid
from appliance.core.text import plain
from appliance.features.redundancy.config.groups import MAX_REDUNDANCY_GROUPS

HOSTS_PER_HELLO = 24
PORTS_PER_HELLO = 32
_POOL_ENDS_PER_HELLO = 16
_LONGEST_TEXT = 200


class Role(StrEnum):
    MASTER = "master"
    BACKUP = "backup"
    STANDBY = "standby"  # The gateway claims no address until `applianctl takeover`.
    DRAINED = "drained"
    FAULT = "fault"


@dataclass(frozen=True, slots=True)
class Hello:
    """What a gateway says about itself on one link."""

    name: str
    roles: Mapping[int, Role]  # by group
    settings: Mapping[str, str]
    hosts: tuple[IPAddress, ...] = ()  # some of the hosts on a bridge, which only the master sends
    ports: tuple[int, ...] = ()  # the GUIDs of the sender's InfiniBand ports
    pools: tuple[IPAddress, ...] = ()  # the first and last address of each NAT pool that the sender answers for
    sessions: str = ""  # how far the sender is with carrying sessions over

    def encode(self) -> bytes:
        said = asdict(self) | {"ports": self.ports[:PORTS_PER_HELLO], "pools": self.pools[:_POOL_ENDS_PER_HELLO]}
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
            )
        except (ValueError, TypeError, KeyError, AttributeError, RecursionError):
            return None
        return hello if len(hello.roles) <= MAX_REDUNDANCY_GROUPS else None


def pool_clash(roles: Mapping[int, Role], pools: Collection[AddressRange], theirs: Hello) -> str | None:
    """Returns a problem if the partner answers for an address of our NAT pools too.

    That can happen with two groups, when each gateway is master of one. So it counts only if the partner is master of a
    group of which we are not. Otherwise a failover is under way, and the partner's last hello is just out of date.
    """
    has_own_group = any(role is Role.MASTER is not roles.get(group) for group, role in theirs.roles.items())
    shared = next((end for end in theirs.pools if has_own_group and any(end in pool for pool in pools)), None)
    cure = "give each gateway a pool of its own, or put a virtual address in each pool"
    return f"{theirs.name} answers for {shared} of our NAT pool too; {cure}" if shared else None
