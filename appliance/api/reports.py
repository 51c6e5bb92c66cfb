"""Describes the gateway's links, peers and routes in the form that `applianctl --json` prints."""

from collections.abc import Iterable

from appliance.api import shares
from appliance.config.model import BridgeConfig, Config, EthernetConfig, LinkConfig
from appliance.config.scalars import Guid, Match
from appliance.core.addresses import IPAddress, IPNetwork, format_guid
from appliance.core.varlink import Json
from appliance.gateway.gateway import Gateway
from appliance.links.bridge import Bridge
from appliance.links.ethernet import EthernetLink
from appliance.links.infiniband import InfinibandLink
from appliance.linux.route_choice import Refusal
from appliance.peers.peers import Peer
from appliance.policy.binding import Binding
from appliance.policy.decide import IPV4_TCP_HEADERS, IPV6_TCP_HEADERS, link_mtu
from appliance.policy.routes import Route, RouteType
from appliance.runtime.varlink import Disconnected


def sizes(mtu: int | None) -> Json:
    return {"mtu": mtu, "mss_ipv4": mtu and mtu - IPV4_TCP_HEADERS, "mss_ipv6": mtu and mtu - IPV6_TCP_HEADERS}


def refused_routes(gateway: Gateway) -> dict[tuple[str | None, IPNetwork], Refusal]:
    full = {(vrf, to): Refusal(why) for vrf, table in gateway.fib.vrfs.items() for to, why in table.refused.items()}
    return gateway.mirror.route_mirror.refusals | full


def links(config: Config, gateway: Gateway | None) -> list[Json]:
    running = gateway.links_and_bridges if gateway else {}
    absent = "starting" if gateway else Disconnected().message
    mtus = {link.name: link_mtu(link) for link in config.links}
    mtus |= {bridge.name: max(mtus[name] for name in bridge.links) for bridge in config.bridges}
    configs: list[LinkConfig | BridgeConfig] = [*config.links, *config.bridges]
    described = [_link(each, running.get(each.name), absent, mtus[each.name]) for each in configs]
    return [each | {"port_loads": shares.of_link(gateway, each["name"]) if gateway else []} for each in described]


def _link(
    config: LinkConfig | BridgeConfig, link: EthernetLink | InfinibandLink | Bridge | None, absent: str, mtu: int
) -> Json:
    reason = link.reason or link.silence if link else absent
    described: Json = {
        "name": config.name,
        "kind": Bridge.KIND,
        "state": "down" if reason else "up",
        "reason": reason,
        "problems": link.problems() if link else [absent],
        "claimants": {str(address): name for address, name in link.claimants.items()} if link else {},
        "mtu": link.mtu if link else mtu,
        "addresses": (link.config if link else config).addresses,
        "vrf": config.vrf or "default",
        "reverse_path": config.reverse_path,
        **dict.fromkeys(("port", "link_address", "speed_mbps", "bridge")),
    }
    if isinstance(config, BridgeConfig):
        return described | {"members": link.states if isinstance(link, Bridge) else dict.fromkeys(config.links, "down")}
    described |= {"port": config.port, "bridge": config.bridge, "rate_bps": config.rate and config.rate.bits}
    if isinstance(config, EthernetConfig):
        described |= {"kind": EthernetLink.KIND, "vlan": config.vlan, "bond": config.bond, "pause": config.pause}
    else:
        described |= {
            "kind": InfinibandLink.KIND,
            "mode": config.mode,
            "bond": config.bond if config.more_ports else None,
        }
        described |= {**dict.fromkeys(("guid", "lid", "sm_lid", "pkey", "datagram_mtu"))}
    if isinstance(link, EthernetLink) and link.attached:
        described |= {name: link.attached.get(name) for name in ("speed_mbps", "driver", "max_mtu", "receive_queues")}
        binding = link.nic and link.nic.binding
        port = (
            link.nic.port
            if link.nic and (binding is Binding.AF_PACKET or link.config.bond)
            else link.attached["device"]
        )
        described |= {"port": port, "link_address": link.mac, "binding": binding, "polled": link.attached.get("polled")}
    if isinstance(link, EthernetLink | InfinibandLink) and link.config.more_ports:
        described |= {"ports": link.port_states}
    if isinstance(link, InfinibandLink) and link.port:
        pkey = link.lead.endpoint.pkey if link.lead and link.lead.endpoint else link.config.pkey
        described |= {
            "port": link.port.name,
            "link_address": link.link_address,
            "speed_mbps": int(link.gbps * 1000),
            "guid": format_guid(link.port.guid),
            "lid": link.port.lid,
            "sm_lid": link.port.sm_lid,
            "pkey": pkey and f"{pkey:#06x}",
            "datagram_mtu": link.broadcast and link.broadcast.ip_mtu,
        }
    return described


def _within(addresses: Iterable[IPAddress], target: str | Match) -> list[IPAddress]:
    return [] if isinstance(target, str | Guid) else [address for address in addresses if address in target]


def peer(gateway: Gateway, peer: Peer, target: str | Match | None = None) -> Json:
    """Describes a peer. A rule may limit just one of its addresses, so its MTU and MSS are the lowest of any address.

    If `target` is a prefix, only the addresses within it count.
    """
    addresses, gid = gateway.peers.addresses_of(peer), peer.address.gid
    path, overall = peer.link.paths.record(gid), gateway.peers.decide(peer)
    # Only a rule can make one address differ from another. Most peers have no rule, so one decision serves them.
    rules, guid = gateway.peers.rules.within(peer.link.config.vrf), peer.address.guid
    is_ruled = rules.for_host("mtu", addresses, guid) or rules.for_host("mss", addresses, guid)
    decisions = {
        address: each for address in addresses if (each := gateway.peers.decide(peer, address) if is_ruled else overall)
    }
    counted = (target and {address: decisions[address] for address in _within(decisions, target)}) or decisions
    least = min(counted.values(), key=lambda each: each.mtu, default=overall)

    def least_of(version: int) -> int | None:
        mtus = (each.mtu for address, each in decisions.items() if address.version == version)
        own = (each.mtu for address, each in counted.items() if address.version == version)
        return min(own, default=min(mtus, default=overall.mtu if overall else None))

    problem = peer.link.paths.problem(gid)
    unknown = peer.link.reason or problem or ("looking up its path" if addresses else "seen, but not spoken to")
    return {
        "addresses": addresses,
        "link": peer.link.name,
        "vrf": peer.link.config.vrf or "default",
        "link_address": peer.address,
        "guid": format_guid(guid),
        "lid": path and path.dlid,
        "seat": shares.seat_of(peer),
        "mode": "connected" if gateway.connections.manager.outbound.is_connected(peer.mac) else "datagram",
        "wanted_mode": overall and overall.mode,
        "offers_connected": peer.address.offers_connected,
        "mtu": least and least.mtu,
        "mss_ipv4": sizes(least_of(4))["mss_ipv4"],
        "mss_ipv6": sizes(least_of(6))["mss_ipv6"],
        "mss": least and (least.mss or gateway.config.mss),
        "datagram_mtu": overall and overall.datagram_mtu,
        "reason": least.reason if least else unknown,
        "neighbours": [{"address": address, "mtu": each.mtu} for address, each in decisions.items()],
    }


def routes(gateway: Gateway) -> list[Json]:
    silent, refused = set(gateway.next_hops.silent()), refused_routes(gateway)
    absent: dict[str | None, dict[IPNetwork, Route]] = {}
    for own, to in refused:
        absent.setdefault(own, {})[to] = Route(to, RouteType.UNREACHABLE)

    def listed(vrf: str | None) -> Iterable[Route]:
        """Returns the VRF's routes, with an unreachable one for each prefix whose only route was refused."""
        return (absent.get(vrf, {}) | gateway.fib.vrfs[vrf].routes).values()

    return [
        {
            "to": route.to,
            "type": route.type,
            "link": route.link,
            "via": route.via,
            "next_hops": [
                {"link": hop.link, "via": hop.via, "weight": hop.weight, "silent": (hop.link, hop.via) in silent}
                for hop in route.hops
            ],
            "mtu": route.mtu,
            "mss": route.mss,
            "origin": "linux" if route.to in gateway.mirror.routes[vrf] or (vrf, route.to) in refused else "rule",
            "refused": why.reason if (why := refused.get((vrf, route.to))) else None,
            "vrf": vrf or "default",
        }
        for vrf in sorted(gateway.fib.vrfs, key=lambda each: each or "")
        for route in sorted(listed(vrf), key=lambda route: (route.to.version, route.to))
    ]
