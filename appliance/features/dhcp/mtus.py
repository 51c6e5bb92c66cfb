"""Decides which MTU the hosts of a link are told."""

from dataclasses import dataclass

from appliance.features.dhcp.config.shared import ToldMtu
from appliance.gateway.gateway import Gateway
from appliance.links.bridge import Bridge
from appliance.links.infiniband import InfinibandLink


@dataclass(frozen=True, slots=True)
class LinkMtus:
    common: int  # Every host of the link can use this one.
    largest: int

    def told(self, setting: ToldMtu) -> int | None:
        return self.common if setting == "auto" else setting and min(setting, self.largest)


def mtus_of(gateway: Gateway, name: str) -> LinkMtus | None:
    """Returns None until the MTUs are known.

    On InfiniBand, a host in datagram mode can use no more than the broadcast group's MTU (RFC 4391).
    """
    if (link := gateway.find(name)) is None:
        return None
    limits = []
    for member in link.members if isinstance(link, Bridge) else [link]:
        limits.append(member.mtu)
        if isinstance(member, InfinibandLink):
            if not member.broadcast:
                return None
            limits.append(member.broadcast.ip_mtu)
    return LinkMtus(min(limits), link.mtu) if limits else None
