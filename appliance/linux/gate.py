"""The nftables table that opens the twins. Without it, no IP passes between the dataplane and Linux.

The dataplane writes IP under MACs that are not the twin's, and Linux drops those until this table lets them in.
On the way out, it stamps a proof on what our other table has accepted. dataplane/twin/gate.h is the other half.
"""

import hashlib
from collections.abc import Collection

from appliance.linux.nft_table import Table, braced, chain

_MAC = "0a:67:61:74:65:{:02x}"
_KINDS = ("host", "broadcast", "multicast", "host")
# The dataplane has raised the TTL of other bridged packets by the one that Linux takes.
BRIDGED_AT_TTL_255 = "@ll,0,48 0x" + _MAC.format(3).replace(":", "")
# The packet's priority carries the verdict, since a site's own rules may need its mark.
_ACCEPTED = "6761:7460"
MARK_ACCEPTED = f"meta priority set {_ACCEPTED}"
# The DHCP client writes its frames past Linux's IP stack. Linux never forwards to this address.
_DHCP_CLIENT = "ip daddr 255.255.255.255 udp sport 68 udp dport 67"


def proof_of(description: str) -> str:
    """It differs with the rules, so that an old copy of them that someone loads proves nothing."""
    return (b"\x0e" + hashlib.sha256(description.encode()).digest()[:5]).hex(":")


def table(twins: Collection[str], proof: str) -> Table:
    """The twins must exist."""
    devices = f"devices = {braced(sorted(twins), '"')} priority filter; policy accept;"
    chains = {
        "chain ingress": chain(
            *(f"ether daddr {_MAC.format(number)} meta pkttype set {kind}" for number, kind in enumerate(_KINDS)),
            declaration=f"type filter hook ingress {devices}",
        ),
        "chain egress": chain(
            *(f"{match} ether saddr set {proof} accept" for match in (f"meta priority {_ACCEPTED}", _DHCP_CLIENT)),
            declaration=f"type filter hook egress {devices}",
        ),
    }
    return chains if twins else {}
