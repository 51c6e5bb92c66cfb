"""The nftables table that opens the twins. Without it, no IP passes between the dataplane and Linux.

The dataplane writes IP under MACs that are not the twin's, and Linux drops those until this table lets them in,
which it does only if our other table has seen them first. On the way out, it stamps a proof on what that table has
accepted. dataplane/twin/gate.h is the other half.
"""

import hashlib
from collections.abc import Collection

from appliance.linux.netfilter import nft
from appliance.linux.netfilter.nft_table import Table, braced, chain, hook

_MAC = "0a:67:61:74:65:{:02x}"
_KINDS = ("host", "broadcast", "multicast", "host")
# The dataplane has raised the TTL of other bridged packets by the one that Linux takes.
BRIDGED_AT_TTL_255 = "@ll,0,48 0x" + _MAC.format(3).replace(":", "")
# The packet's priority carries the verdict, since a site's own rules may need its mark.
_ACCEPTED, _SEEN = "6761:7460", "6761:7461"
MARK_ACCEPTED = f"meta priority set {_ACCEPTED}"
# The DHCP client writes its frames past Linux's IP stack. Linux never forwards to this address.
_DHCP_CLIENT = "ip daddr 255.255.255.255 udp sport 68 udp dport 67"


def proof_of(description: str) -> str:
    """It differs with the rules, so that an old copy of them that someone loads proves nothing."""
    return (b"\x0e" + hashlib.sha256(description.encode()).digest()[:5]).hex(":")


def _hook(name: str, twins: Collection[str], priority: int = 0) -> str:
    return hook("filter", f"{name} devices = {braced(sorted(twins), '"')}", priority)


def rehook_other_table(twins: Collection[str]) -> str:
    """Commands. Only a table of the family netdev can let a frame in, but it must not if the other has gone."""
    chain_name = f"chain {nft.OUR_TABLE} ingress"
    addition = f"add {chain_name} {{ {_hook('ingress', twins, -1)} meta priority set {_SEEN}\n}}\n"
    return f"destroy {chain_name}\n" + addition * bool(twins)


def table(twins: Collection[str], proof: str) -> Table:
    """The twins must exist."""
    chains = {
        "chain ingress": chain(
            f"meta priority != {_SEEN} accept",
            *(f"ether daddr {_MAC.format(number)} meta pkttype set {kind}" for number, kind in enumerate(_KINDS)),
            declaration=_hook("ingress", twins),
        ),
        "chain egress": chain(
            *(f"{match} ether saddr set {proof} accept" for match in (f"meta priority {_ACCEPTED}", _DHCP_CLIENT)),
            declaration=_hook("egress", twins),
        ),
    }
    return chains if twins else {}
