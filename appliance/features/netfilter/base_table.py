"""Builds our nftables table, `inet appliance`, around the chains from chains.py.

The table guards the gateway's own services and filters punted traffic. Most forwarded traffic is not punted, and so
never meets it.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from appliance.config import listening
from appliance.config.model import Config, uses_dhcp
from appliance.features.netfilter import gate, syncing, tenant_chains
from appliance.features.netfilter.chains import Chains
from appliance.features.netfilter.dropping import drop_chains, dropped, logged, rejecting_chain
from appliance.features.netfilter.marks import FORWARDED, OF_NO_TENANT, TRANSLATED, UNVERIFIED
from appliance.features.netfilter.nat_chains import master_set
from appliance.features.netfilter.tenant_chains import Tenant
from appliance.linux.netfilter.nft_table import LAST, Item, Table, braced, chain, hook

DROPS = {
    "host_firewall": "the packet is for a service of the gateway that is not open on its link",
    "not_forwardable": "Linux would have forwarded the packet outside the links, or our rules are not loaded",
    "firewall_denied": "a firewall rule or outbound_only denies the flow",
    "firewall_rejected": "a firewall rule rejects the flow, and the sender was told",
    "vrf_crossing": "the packet would have left its VRF, other than by a NAT rule",
    "tracking_quota": "a new flow of a VRF that has too much of Linux's nearly full table of flows",
    "nat_unasked": "the packet came unasked for a host behind NAT",
    "nat_reverse_path": "a packet for a port forward failed the strict reverse path check",
    "reverse_path": "the route to the source does not lead back by the link that the packet came from",
    "nat_stale": "the flow's translation was that of another link or an earlier config; the next packet gets a new one",
    "nat_no_address": "the link that NAT leads out by has no address to translate to",
    "linux_no_neighbour": "Linux could not resolve a next hop, and sent one of its few ICMP errors a second",
    "flow_invalid": "the packet fits no flow that Linux knows, and cannot open one",
}
# No rule sees the packets that Linux drops for these reasons, but the ICMP errors that it sends about them do pass one.
TOLD_BY_ICMP = {
    "linux_no_neighbour": ("icmp type 3 icmp code 1", "icmpv6 type 1 icmpv6 code 3"),
    "linux_no_route": ("icmp type 3 icmp code 0", "icmpv6 type 1 icmpv6 code 0"),
    "linux_fragments": ("icmp type 11 icmp code 1", "icmpv6 type 3 icmpv6 code 1"),
}
# Our rules log the packets of stale flows to this nflog group, which tells applianced to end those flows.
STALE_FLOWS_GROUP = 7300

_NOT_OPEN = 'comment "no service or port forward is open there"'
_HOST_FIREWALL = f"{dropped('host_firewall')} {_NOT_OPEN}"
_NOT_FORWARDABLE = f'{dropped("not_forwardable")} comment "Linux may not forward it"'
_LINKS_ADDRESSES = "fib daddr type local fib daddr . iif type != local"
_ICMP_ERRORS = (
    "icmp type { destination-unreachable, source-quench, redirect, time-exceeded, parameter-problem }",
    "icmpv6 type 0-127",
)
# These match a UDP traceroute's probes, by their usual ports or by a TTL that ends here. We reject them rather than
# drop them, so that the traceroute gets its answer.
_TRACEROUTE = ("udp dport 33434-33689", "meta l4proto udp ip ttl 1", "meta l4proto udp ip6 hoplimit 1")
# These flows to the gateway itself are held to a VRF's quota. The default VRF keeps the likes of ssh and VRRP.
_MANY_FLOWS = (
    "iifname @vrfs",
    "meta l4proto { icmp, ipv6-icmp }",
    "meta l4proto { tcp, udp } th dport { 53, 67, 547 }",
)
# These match a packet whose source must be verified: the first of a flow, or one of a flow that is still unverified.
_NEEDS_VERIFYING = ("ct status ! confirmed", f"ct mark & {UNVERIFIED} != 0")


def openings(config: Config) -> str:
    """Returns the rules that let packets from the links reach the gateway's own services."""
    clients = (link.name for link in config.links if uses_dhcp(link))
    rules = [f"{config.arriving_by(name)} udp sport 67 udp dport 68 accept" for name in clients]
    rules += listening.openings(config)
    return "\n".join([*rules, *(rule for section in config.sections for rule in section.openings(config))])


@dataclass(frozen=True, slots=True)
class Forwarding:
    """Describes what Linux may forward. During a change, a packet must pass the chains of both configs."""

    links: Collection[str] = ()  # those of the default VRF
    tenants: Collection[Tenant] = ()
    # This has the chains of each VRF whose traffic is punted, by its conntrack zone. The newest come first.
    chains: Mapping[int, Sequence[Chains]] = field(default_factory=dict)
    # While this is False, the rules do nothing that a rollback could not undo, such as resetting a connection.
    is_final: bool = True
    checks_translation: bool = True
    forbids_other_ipv6: bool = False
    has_partners: bool = False
    is_master: Mapping[int, bool] = field(default_factory=dict)  # by ID, for the groups that `chains` ask about


def table(twins: Collection[str], opened: str, management: int | None, forwarding: Forwarding) -> Table:
    """Returns the table, which is empty if there are no twins.

    `opened` is the text from `openings`, and `management` is the interface index of the management port.
    """
    if not twins:
        return {}
    links, tenants = braced(sorted(forwarding.links), '"'), forwarding.tenants
    items = {
        **{f"counter {name}": Item() for name in DROPS},
        **drop_chains(name for name in DROPS if name not in TOLD_BY_ICMP),
        **drop_chains(["host_firewall"], "reject"),
        **rejecting_chain("firewall_rejected", forwarding.is_final),
        "set twins": Item("type ifname", f"elements = {braced(sorted(twins), '"')}"),
        "chain prerouting": chain(
            'iifname "mute*" iifname != @twins drop comment "the dataplane has its own copy"',
            declaration=hook("filter", "prerouting", "raw"),
        ),
        "chain input": chain(
            # Without this rule, Linux would accept packets for the links' addresses on the management port, and would
            # send the answers out of a link.
            f"iif {management} {_LINKS_ADDRESSES} {_HOST_FIREWALL}" if management else "",
            "iifname != @twins accept",
            *(f"{match} jump check_quota" for match in _MANY_FLOWS if tenants),
            "meta l4proto { icmp, ipv6-icmp, igmp } accept",
            "ct state established,related accept",
            opened,
            *(f"meta pkttype host {match} {dropped('host_firewall', 'reject')} {_NOT_OPEN}" for match in _TRACEROUTE),
            _HOST_FIREWALL,
            declaration=hook("filter", "input", "filter"),
        ),
        "chain forward": chain(
            'iifname @twins icmpv6 type 133-137 drop comment "the dataplane relays neighbour discovery"',
            *tenant_chains.FORWARDING * bool(tenants and forwarding.chains),
            f"iifname {links} oifname {links} goto check_flow" if 0 in forwarding.chains else "",
            f"iifname @twins {_NOT_FORWARDABLE}",
            f"oifname @twins {_NOT_FORWARDABLE}",
            # Linux can turn IPv6 forwarding on only for all interfaces, so this stops it on those that are not ours.
            f"meta nfproto ipv6 {_NOT_FORWARDABLE}" if forwarding.forbids_other_ipv6 else "",
            declaration=hook("filter", "forward", "filter"),
        ),
        "chain output": chain(
            *syncing.ONLY_FOR_ROOT * forwarding.has_partners,
            'oifname @twins icmpv6 type nd-redirect drop comment "it would lead hosts past the firewall"',
            # In a VRF, this chain sees each packet a second time, with its twin.
            "oifname @vrfs accept" * bool(tenants),
            "oifname @twins goto leaving",
            # An error about a packet that NAT has translated is first routed to our own address. This chain still sees
            # that route, although NAT has by now readdressed the error to the real sender.
            'oifname "lo" ct state related ct status snat goto leaving',
            declaration=hook("filter", "output", LAST),
        ),
        "chain leaving": chain(
            *(
                f"{match} {f'counter name {name}' * (name in DROPS)} {logged(name)}"
                for name, matches in TOLD_BY_ICMP.items()
                for match in matches
            ),
            gate.MARK_ACCEPTED,
        ),
    }
    for group, is_master in forwarding.is_master.items():
        items[f"set {master_set(group)}"] = Item("type ifname", items["set twins"].contents * is_master)
    items |= tenant_chains.zoning(tenants) if tenants else {}
    return items | _filtering_chains(forwarding) if forwarding.chains else items


def _filtering_chains(forwarding: Forwarding) -> dict[str, Item]:
    def jumps(job: str, match: str = "") -> Iterator[str]:
        """Yields the rules that lead a packet through the job's chain of its VRF, for each config."""
        for age in range(max(map(len, forwarding.chains.values()))):
            names = {zone: own[age].name_of(job) for zone, own in forwarding.chains.items() if age < len(own)}
            if name := names.pop(0, None):
                yield f"{match} {OF_NO_TENANT * bool(tenants)} jump {name}"
            if of_tenants := {zone: name for zone, name in names.items() if name}:
                yield f"{match} {tenant_chains.jumps(of_tenants)}"

    is_final, tenants = forwarding.is_final, forwarding.tenants
    links = sorted({*forwarding.links, *(name for tenant in tenants for name in tenant.ways)})
    return {
        **{key: item for own in forwarding.chains.values() for each in own for key, item in each.items.items()},
        **(tenant_chains.guarding(tenants, jumps("departing")) if tenants else {}),
        "set one_link": Item("type ifname . ifname", f"elements = {braced(f'"{each}" . "{each}"' for each in links)}"),
        **(syncing.REPORTING if forwarding.has_partners else {}),
        "ct helper tftp": Item('type "tftp" protocol udp'),
        "chain check_flow": chain(
            "ct state related meta l4proto { icmp, ipv6-icmp } goto accepted",
            *(f"ct state invalid {match} goto invalid_flow" for match in _ICMP_ERRORS),
            *jumps("invalid", "ct state invalid"),
            "jump check_quota" * bool(tenants),
            # A flow that a conntrack helper expected skips this check. It inherits the mark of its parent flow.
            *(f"ct direction original ct status ! expected {each} jump verify" for each in _NEEDS_VERIFYING),
            *jumps("rules"),
            "ct direction reply goto accepted",
            *(jumps("translated") if forwarding.checks_translation and not is_final else ()),
            *(jumps("translation") if forwarding.checks_translation else ()),
            "goto accepted",
        ),
        "chain invalid_flow": chain(f'{dropped("flow_invalid")} comment "the check of its flow\'s state"'),
        "chain verify": chain(f"ct mark set ct mark & {~UNVERIFIED & 0xFFFF_FFFF}", *jumps("verify")),
        "chain accepted": chain(
            f"{gate.BRIDGED_AT_TTL_255} ip ttl set 255",
            f"{gate.BRIDGED_AT_TTL_255} ip6 hoplimit set 255",
            'ct state new udp dport 69 ct helper set "tftp"',
            f"{gate.MARK_ACCEPTED} accept",
        ),
        "chain reset_connection": chain(
            logged("firewall_denied"), "meta l4proto tcp reject with tcp reset" * is_final, "drop"
        ),
        "chain end_stale_flow": chain(
            f"ct mark set ct mark & {~FORWARDED & 0xFFFF_FFFF} | {TRANSLATED}" * is_final,
            f"limit rate 100/second log group {STALE_FLOWS_GROUP} snaplen 1" * is_final,
            f'{dropped("nat_stale")} comment "NAT, since its flow has the translation of another link"',
        ),
        "chain passed": chain(
            f"iifname @twins ct state new,established ct mark set ct mark | {FORWARDED}",
            "iifname @twins ct status confirmed jump report_flow" * forwarding.has_partners,
            *jumps("passed"),
            declaration=hook("filter", "forward", LAST),
        ),
        "chain own": chain(
            *jumps("own", "iifname @twins ct direction original"), declaration=hook("filter", "prerouting", "mangle")
        ),
        "chain inward": chain(*jumps("inward"), declaration=hook("nat", "prerouting", "dstnat")),
        "chain outward": chain(*jumps("outward", "iifname @twins"), declaration=hook("nat", "postrouting", "srcnat")),
    }
