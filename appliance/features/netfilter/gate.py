"""Builds the nftables table `netdev appliance`. Without it, no IP passes between the dataplane and Linux.

The dataplane addresses IP frames to MACs that are not the twin's, so Linux drops them unless this table lets them in.
It does so only if our other table, `inet appliance`, has seen them first. On the way out, this table writes a special
source MAC, called the proof, into each packet that the other table has accepted. dataplane/twin/gate.h describes the
dataplane's half.
"""

import hashlib
from collections.abc import Collection, Iterator
from itertools import batched
from math import ceil

from appliance.core.limits import MAX_LINKS
from appliance.linux.netfilter import nft
from appliance.linux.netfilter.nft_table import Table, braced, chain, hook

_MAC = "0a:67:61:74:65:{:02x}"
# The last byte of the destination MAC is an index into this list, and tells how the frame was really addressed.
_KINDS = ("host", "broadcast", "multicast", "host")
# Linux decrements the TTL, which a bridge must not do, so the dataplane increments it first. It cannot do that to a TTL
# of 255. This matches those packets, so that our rules can restore their TTL.
BRIDGED_AT_TTL_255 = "@ll,0,48 0x" + _MAC.format(3).replace(":", "")
# Our two tables signal to each other through the packet's priority, because a site's own rules may need its mark.
_ACCEPTED, _SEEN = "6761:7460", "6761:7461"
MARK_ACCEPTED = f"meta priority set {_ACCEPTED}"
# The DHCP client sends its frames past Linux's IP stack, so our other table never sees them. It is safe to let them
# out, because Linux never forwards to this address.
_DHCP_CLIENT = "ip daddr 255.255.255.255 udp sport 68 udp dport 67"
_TWINS_PER_CHAIN = 255  # Linux allows no more.


def proof_of(description: str) -> str:
    """Returns the proof for these rules. It is a hash of them, so loading an old copy of the rules opens nothing."""
    return (b"\x0e" + hashlib.sha256(description.encode()).digest()[:5]).hex(":")


def _chain_name(side: str, number: int) -> str:
    return f"{side}_{number}" if number else side


def _hooks(side: str, twins: Collection[str], priority: int = 0) -> Iterator[tuple[str, str]]:
    """Yields the name and the declaration of as many chains as these twins need."""
    for number, some in enumerate(batched(sorted(twins), _TWINS_PER_CHAIN, strict=False)):
        yield _chain_name(side, number), hook("filter", f"{side} devices = {braced(some, '"')}", priority)


def rehook_other_table(twins: Collection[str]) -> str:
    """Returns the nft commands that give `inet appliance` ingress chains on these twins.

    Only a table of the netdev family can let a frame in, but it must not do so if `inet appliance` has been deleted.
    These chains therefore mark each frame as seen, and the netdev table lets in only those that are marked.
    """
    possible = (_chain_name("ingress", number) for number in range(ceil(MAX_LINKS / _TWINS_PER_CHAIN)))
    return "".join(f"destroy chain {nft.OUR_TABLE} {name}\n" for name in possible) + "".join(
        f"add chain {nft.OUR_TABLE} {name} {{ {declaration} meta priority set {_SEEN}\n}}\n"
        for name, declaration in _hooks("ingress", twins, -1)
    )


def table(twins: Collection[str], proof: str) -> Table:
    """Returns the table for these twins, which must exist when it is loaded."""
    rules = {
        "ingress": [
            f"meta priority != {_SEEN} accept",
            *(f"ether daddr {_MAC.format(number)} meta pkttype set {kind}" for number, kind in enumerate(_KINDS)),
        ],
        "egress": [f"{match} ether saddr set {proof} accept" for match in (f"meta priority {_ACCEPTED}", _DHCP_CLIENT)],
    }
    return {
        f"chain {name}": chain(*own, declaration=declaration)
        for side, own in rules.items()
        for name, declaration in _hooks(side, twins)
    }
