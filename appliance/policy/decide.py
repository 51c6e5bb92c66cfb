"""Decides the mode, MTU and MSS setting for one neighbour, and gives the reason in words.

A peer's mode is chosen in two steps, both in `_choose_mode`:

1. The config asks for a `Mode`: `datagram`, `connected` or `auto`. A `peers` rule that matches the peer's GUID or any
   of its addresses comes first (see rules.py). Without such a rule, the link's `mode` applies.
2. That becomes a `Sending`, which is what the dataplane is told. Whatever the config asks for, the peer gets datagrams
   if it does not offer connected mode, if a connection would carry less than a datagram, or if it is in fallback.

The MTU is then the smaller of what the config allows and what the chosen mode can carry. So a link's datagram mode
limits only the peers that have no mode of their own.

peers/peers.py collects the facts about each peer, calls `decide`, and acts on the result.
"""

from dataclasses import dataclass
from enum import StrEnum

from appliance.config.model import DEFAULT_VRF, Config, EthernetConfig, InfinibandConfig, LinkConfig, Rule
from appliance.config.scalars import DefaultRoutes, Guid, Mode, Mss
from appliance.core.addresses import IPAddress, Ranges, prefixes_of
from appliance.core.limits import MAX_CONNECTED_MTU, MAX_DATAGRAM_MTU
from appliance.policy.rules import Rules, name_of, ruled_mtu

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

    @property
    def datagram_mtu(self) -> int:
        return min(self.group_mtu, self.path_mtu)

    @property
    def connected_mtu(self) -> int:
        return min(MAX_CONNECTED_MTU, self.receive_mtu or MAX_CONNECTED_MTU)

    @property
    def why_not_connected(self) -> str | None:
        """Why the peer gets datagrams whatever the config asks for, if it does."""
        if not self.offers_connected:
            return "the peer does not offer connected mode"
        if self.connected_mtu < self.datagram_mtu:
            return f"the peer receives only {self.connected_mtu} bytes over a connection"
        return self.fallback

    def carried(self, in_datagrams: bool) -> tuple[int, str]:
        """Returns the largest packet that the fabric can carry to the peer, and says what decides that."""
        if in_datagrams:
            carrier = "the path, narrower than the group," if self.path_mtu < self.group_mtu else "the broadcast group"
            return self.datagram_mtu, f"{carrier} allows {self.datagram_mtu}"
        carrier = "the peer's receive MTU" if self.connected_mtu < MAX_CONNECTED_MTU else "a connection"
        return self.connected_mtu, f"{carrier} allows {self.connected_mtu}"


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
    is_offered_connected: bool = (
        False  # It is told that we offer connected mode, although its link's other peers are not.
    )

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


def explicit_mtu(link: LinkConfig) -> int:
    """Returns the link's upper limit, which holds for every host whatever its mode."""
    return link.mtu or MAX_CONNECTED_MTU


def has_connecting_hosts(config: Config, link: LinkConfig) -> bool:
    """Returns whether the link is in datagram mode, and a rule may give one of its hosts another mode."""
    if not (isinstance(link, InfinibandConfig) and link.mode is Mode.DATAGRAM):
        return False
    connecting = (rule for rule in config.rules if rule.mode and rule.mode is not Mode.DATAGRAM)
    matches = [rule.match for rule in connecting if rule.vrf in {None, link.vrf or DEFAULT_VRF}]
    # Another VRF's subnets say nothing about the hosts of this one.
    names = config.links_in(link.vrf) if matches else ()
    subnets = [(name, own.network) for name in names for own in config.addresses_on(name)]
    here = Ranges(subnet for name, subnet in subnets if name == (link.bridge or link.name))
    anywhere = Ranges(subnet for _, subnet in subnets)
    # A host may have an address outside its link's subnets, so only a rule for another link's subnet does not count.
    return any(
        isinstance(match, Guid | DefaultRoutes)
        or any(here.overlaps(prefix) or not anywhere.covers(prefix) for prefix in prefixes_of(match))
        for match in matches
    )


def decide(rules: Rules, link: LinkConfig, address: IPAddress | None, peer: PeerFacts | None = None) -> Decision:
    """Decides how to send to `address` on the link. `peer` is None for a neighbour on Ethernet.

    Without an address, it decides for the peer as a whole, and ignores the MTU and MSS rules that match by address.
    """
    rules, addresses = rules.within(link.vrf), [address] if address else []
    guid = peer.guid if peer else None
    mss_rule = rules.for_host("mss", addresses, guid)
    mss = mss_rule.mss if mss_rule else None

    mtu, limit = explicit_mtu(link), f"the MTU of {link.name}"
    rule = rules.for_host("mtu", addresses, guid)
    if rule and (ruled := ruled_mtu(rule, address.version if address else None)) <= mtu:
        mtu, limit = ruled, name_of(rule)
    if peer is None or isinstance(link, EthernetConfig):
        return Decision(mtu, mss, f"{limit} sets {mtu}")

    mode, sending, why = _choose_mode(rules, link, peer)
    carried, by_what = peer.carried(in_datagrams=sending is Sending.DATAGRAM)
    return Decision(
        min(mtu, carried),
        mss,
        f"{why}; {limit} sets {mtu}" if mtu < carried else f"{why}; {by_what}",
        mode,
        sending,
        peer.datagram_mtu,
        max(peer.connected_mtu, peer.datagram_mtu),
        is_offered_connected=link.mode is Mode.DATAGRAM and mode is not Mode.DATAGRAM and peer.offers_connected,
    )


def wanted_mode(link: InfinibandConfig, rule: Rule | None) -> tuple[Mode, str]:
    """Returns the mode that the config asks for, and names its source. `rule` is the host's rule for the mode."""
    return (rule.mode, name_of(rule)) if rule and rule.mode else (link.mode, f"the mode of {link.name}")


def _choose_mode(rules: Rules, link: InfinibandConfig, peer: PeerFacts) -> tuple[Mode, Sending, str]:
    """Returns the mode that the config asks for, how the dataplane is to send, and the reason."""
    mode, source = wanted_mode(link, rules.for_host("mode", peer.addresses, peer.guid))
    if mode is Mode.DATAGRAM:
        return mode, Sending.DATAGRAM, f"datagram by {source}"
    if why_not := peer.why_not_connected:
        why = f"{source} asks for connected, but {why_not}" if mode is Mode.CONNECTED else why_not
        return mode, Sending.DATAGRAM, why
    if mode is Mode.CONNECTED:
        return mode, Sending.CONNECTED, f"connected by {source}"
    return mode, Sending.ON_DEMAND, f"connects for packets above {peer.datagram_mtu}"
