"""Decides the mode, MTU and MSS setting for one neighbour, and gives the reason in words.

A peer's mode is chosen in two steps, both in `_choose_mode`:

1. The config asks for a `Mode`: `datagram`, `connected` or `auto`. A `peers` rule that matches the peer's GUID or any
   of its addresses comes first (see rules.py). Without such a rule, the link's `mode` applies.
2. That becomes a `Sending`, which is what the dataplane is told. Whatever the config asks for, the peer gets datagrams
   if it does not offer connected mode, if a connection would carry less than a datagram, or if it is in fallback.

The MTU is then the smaller of what the config allows and what the chosen mode can carry.

peers/peers.py collects the facts about each peer, calls `decide`, and acts on the result.
"""

from dataclasses import dataclass
from enum import StrEnum

from appliance.config.model import EthernetConfig, InfinibandConfig, LinkConfig, Rule
from appliance.config.scalars import MIN_IPV6_MTU, Mode, Mss, format_match
from appliance.core.addresses import IPAddress
from appliance.core.limits import MAX_CONNECTED_MTU, MAX_DATAGRAM_MTU
from appliance.policy.rules import Rules

IPV4_TCP_HEADERS = 40
IPV6_TCP_HEADERS = 60


class Sending(StrEnum):
    """How the dataplane sends to a peer.

    With ON_DEMAND, which is what `auto` becomes, it sends datagrams and asks for a connection only when a packet or the
    peer's MSS needs more than a datagram. With CONNECTED, it asks for a connection for any packet.
    """

    DATAGRAM = "datagram"
    ON_DEMAND = "on_demand"
    CONNECTED = "connected"


@dataclass(frozen=True, slots=True)
class PeerFacts:
    """What the subnet manager and the peer itself have told us about a peer. Every MTU is an IP MTU."""

    guid: int
    addresses: tuple[IPAddress, ...]
    offers_connected: bool
    group_mtu: int
    path_mtu: int
    # This is the largest packet that the peer takes over a connection. It is known once either side has asked for one.
    receive_mtu: int | None = None
    # While the peer must get datagrams for a time, such as after a failed connection, this says why.
    fallback: str | None = None


@dataclass(frozen=True, slots=True)
class Decision:
    mtu: int
    mss: Mss | None  # None means that the config's top-level `mss` applies.
    reason: str
    # The remaining fields are set only for a peer.
    mode: Mode | None = None  # what the config asks for
    sending: Sending | None = None
    datagram_mtu: int = 0
    connected_mtu: int = 0

    @property
    def fell_back(self) -> bool:
        return self.mode is Mode.CONNECTED and self.sending is Sending.DATAGRAM


def link_mtu(link: LinkConfig, group_mtu: int | None = None) -> int:
    """Returns the link's own MTU. In datagram mode the broadcast group limits it, once `group_mtu` is known."""
    if isinstance(link, EthernetConfig):
        return link.mtu
    if link.mode is Mode.DATAGRAM:
        return min(link.mtu or MAX_DATAGRAM_MTU, group_mtu or MAX_DATAGRAM_MTU)
    return link.mtu or MAX_CONNECTED_MTU


def decide(rules: Rules, link: LinkConfig, address: IPAddress | None, peer: PeerFacts | None = None) -> Decision:
    """Decides how to send to `address` on the link. `peer` is None for a neighbour on Ethernet.

    Without an address, it decides for the peer as a whole, and ignores the MTU and MSS rules that match by address.
    """
    addresses = [address] if address else []
    guid = peer.guid if peer else None
    mss_rule = rules.for_host("mss", addresses, guid)
    mss = mss_rule.mss if mss_rule else None

    mtu, limit = link_mtu(link, peer.group_mtu if peer else None), f"the MTU of {link.name}"
    if (rule := rules.for_host("mtu", addresses, guid)) and rule.mtu:
        # A rule for a GUID also covers the peer's link-local IPv6 address, which no check of the config can know about.
        # So IPv6's minimum is enforced here.
        ruled = max(rule.mtu, MIN_IPV6_MTU) if address and address.version == 6 else rule.mtu
        if ruled <= mtu:
            mtu, limit = ruled, _name(rule)
    if peer is None or isinstance(link, EthernetConfig):
        return Decision(mtu, mss, f"{limit} sets {mtu}")

    datagram_mtu = min(peer.group_mtu, peer.path_mtu)
    connected_mtu = min(MAX_CONNECTED_MTU, peer.receive_mtu or MAX_CONNECTED_MTU)
    mode, sending, why = _choose_mode(rules, link, peer, datagram_mtu, connected_mtu)
    if sending is Sending.DATAGRAM:
        carried = datagram_mtu
        carrier = "the path, narrower than the group," if peer.path_mtu < peer.group_mtu else "the broadcast group"
    else:
        carried = connected_mtu
        carrier = "the peer's receive MTU" if connected_mtu < MAX_CONNECTED_MTU else "a connection"
    reason = f"{why}; {limit} sets {mtu}" if mtu < carried else f"{why}; {carrier} allows {carried}"
    return Decision(min(mtu, carried), mss, reason, mode, sending, datagram_mtu, max(connected_mtu, datagram_mtu))


def _choose_mode(
    rules: Rules, link: InfinibandConfig, peer: PeerFacts, datagram_mtu: int, connected_mtu: int
) -> tuple[Mode, Sending, str]:
    """Returns the mode that the config asks for, how the dataplane is to send, and the reason."""
    rule = rules.for_host("mode", peer.addresses, peer.guid)
    mode, source = (rule.mode, _name(rule)) if rule and rule.mode else (link.mode, f"the mode of {link.name}")
    if mode is Mode.DATAGRAM:
        return mode, Sending.DATAGRAM, f"datagram by {source}"

    why_not = peer.fallback
    if not peer.offers_connected:
        why_not = "the peer does not offer connected mode"
    elif connected_mtu < datagram_mtu:
        why_not = f"the peer receives only {connected_mtu} bytes over a connection"
    if why_not:
        why = f"{source} asks for connected, but {why_not}" if mode is Mode.CONNECTED else why_not
        return mode, Sending.DATAGRAM, why
    if mode is Mode.CONNECTED:
        return mode, Sending.CONNECTED, f"connected by {source}"
    return mode, Sending.ON_DEMAND, f"connects for packets above {datagram_mtu}"


def _name(rule: Rule) -> str:
    return f"the rule for {format_match(rule.match)}"
