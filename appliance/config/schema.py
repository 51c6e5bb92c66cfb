"""The config as a JSON Schema, for editors, and as the source of its manual page.

It knows each key and each value's form. Only the reader knows whether the values suit each other.
"""

from typing import Any

from appliance.config import model

Schema = dict[str, Any]


def _words(*words: str, also: str = "") -> Schema:
    """Editors offer the `enum`. The pattern admits any case, and other spellings."""
    spellings = ("".join(f"[{c}{c.upper()}]" if c.isalpha() else c for c in word) for word in (*words, *also.split()))
    choices: list[Schema] = [{"enum": list(words)}, {"type": "string", "pattern": f"^({'|'.join(spellings)})$"}]
    return {"anyOf": [*choices, {"const": False}] if "off" in words else choices}


def _number(least: int, most: int, *words: str, also: str = "") -> Schema:
    forms = [{"type": "integer", "minimum": least, "maximum": most}, {"type": "string", "pattern": "^[0-9]+$"}]
    return {"anyOf": forms + (_words(*words, also=also)["anyOf"] if words else [])}


def _one_or_more(item: Schema) -> Schema:
    return {"anyOf": [item, {"type": ["array", "null"], "items": item}]}


def _list(item: Schema) -> Schema:
    return {"type": ["array", "null"], "items": item}


def _named(item: Schema) -> Schema:
    return {"type": ["object", "null"], "propertyNames": _NAME, "additionalProperties": item}


def _keys(required: str = "", /, **keys: tuple[Schema, str]) -> Schema:
    properties = {name: {"description": description} | schema for name, (schema, description) in keys.items()}
    found = {"type": ["object", "null"], "properties": properties, "additionalProperties": False}
    return found | {"required": required.split()} if required else found


_NAME = {"type": "string", "pattern": "^[A-Za-z][A-Za-z0-9_.-]{0,14}$"}
_TEXT = {"type": "string"}
# YAML takes many a GUID, MAC and PCI address for a number.
_HARDWARE = {"type": ["string", "number", "null"]}
_MODE = _words(*model.Mode, also="cm ud")
_MSS = _words(*model.Mss, also="false no")
_MTU = _number(model.MIN_MTU, model.MAX_CONNECTED_MTU, "auto", also="9k")

_TWIN = {
    "addresses": (
        _one_or_more(_TEXT),
        "The gateway's IPv4 and IPv6 addresses there, with prefix lengths. On Ethernet, also dhcp.",
    ),
    "vrf": (_NAME, "The routing table that it belongs to. By default, the main one."),
    "reverse_path": (
        _words(*model.ReversePath, also="false no"),
        "With strict, a packet is dropped unless the route to its source leads back here. By default off.",
    ),
}
_ETHERNET = _keys(
    "port",
    port=(
        _one_or_more(_HARDWARE),
        "A PCI address (with /2 for a ConnectX-3's second port), a MAC, or the kernel's name. Several make a bond.",
    ),
    bond=(_words(*model.Bond, also="802.3ad active_backup"), "With several ports: lacp or active-backup."),
    vlan=(_number(1, model.MAX_VLAN), "The 802.1Q tag. By default, none."),
    mtu=(_number(model.MIN_MTU, model.MAX_ETHERNET_MTU, "auto", also="9k"), "576 to 9216. By default 1500."),
    driver=(_words(*model.Driver), "af_packet leaves the NIC with its kernel driver. By default auto."),
    **_TWIN,
)
_INFINIBAND = _keys(
    port=(
        _one_or_more(_HARDWARE),
        "The port's GUID, or device/port such as mlx5_0/1. By default, the only one. More are its backups.",
    ),
    pkey=(_HARDWARE, "The partition, in hex. 0x7fff and 0xffff are the same. By default, the port's first."),
    mode=(_MODE, "How we send to peers: auto (the default) connects when a packet needs it; connected; or datagram."),
    mtu=(_MTU, "576 to 65520. By default auto: 65520, or in datagram mode the broadcast group's limit."),
    **_TWIN,
)
_BRIDGE = _keys("links addresses", links=(_one_or_more(_NAME), "Its members, two or more."), **_TWIN)
_RULE = _keys(
    "match",
    match=(_HARDWARE, "An IP address, a range, a prefix or a port GUID."),
    mode=(_MODE, "In place of the link's mode. For hosts on InfiniBand."),
    mtu=(_MTU, "An upper limit for those destinations, on any link and also behind a router."),
    mss=(_MSS, "In place of the global setting."),
)
_ROUTE = _keys(
    "to",
    to=(_TEXT, "A prefix, or default."),
    via=(_TEXT, "A router in the subnet of a link."),
    link=(_NAME, "Needed if there is no via, or it is link-local."),
    vrf=(_NAME, "Needed if via could be in several."),
    mtu=(_MTU, "An upper limit along this route."),
    metric=(_number(1, 2**32 - 1), f"The lowest wins, and equal ones share. By default {model.DEFAULT_METRIC}."),
)
_GROUP = _keys(
    "group links",
    group=(_TEXT, "An IPv4 or IPv6 multicast address."),
    links=(_one_or_more(_NAME), "The links and bridges that always get it."),
)
_MULTICAST = _keys(
    learn=(_one_or_more(_NAME), "The links and bridges on which listeners are learnt from IGMP and MLD."),
    groups=(_list(_GROUP), "Groups that are forwarded whether or not anyone asks."),
)
_CONNECTIONS = _keys(
    limit=(_number(1, model.MAX_CONNECTIONS), "The most that we open. By default 1024."),
    idle_timeout=(_number(1, 86400), "Seconds without a packet before one in auto mode closes. By default 120."),
)
_DATAPLANE = _keys(
    workers=(_number(1, model.MAX_WORKERS, "auto"), "The threads that move packets."),
    cpus=(_one_or_more({"type": ["string", "integer"]}), "The workers' CPUs, as numbers and ranges."),
    buffers=(_number(model.MIN_BUFFERS, model.MAX_BUFFERS, "auto"), "Packet buffers."),
)
_METRICS = _keys(
    "address",
    address=(_TEXT, "The one address of the gateway on which Prometheus may ask."),
    port=(_number(1024, 65535), f"For the gateway's own metrics. By default {model.DEFAULT_METRICS_PORT}."),
    node_port=(
        _number(1024, 65535, "off", also="false no"),
        f"For node_exporter. By default {model.DEFAULT_NODE_PORT}.",
    ),
)
_MANAGEMENT = _keys(
    port=(_HARDWARE, "A NIC that stays with Linux, by PCI address, MAC or kernel name."),
    addresses=(_one_or_more(_TEXT), "Its addresses with prefix lengths. By default dhcp."),
    routers=(_one_or_more(_TEXT), "Its default routers, with fixed addresses."),
    dns=(_one_or_more(_TEXT), "Name servers, in place of DHCP's."),
    ntp=(_one_or_more(_TEXT), "Time servers, in place of DHCP's."),
    syslog=(_TEXT, "Where the journal is sent, like 203.0.113.5 or tcp://logs.example.org:514."),
    in_band=(_one_or_more(_NAME), "The links and bridges on which ssh is accepted."),
)

_PORT = _number(1, 65535)
_TEXT_OR_NUMBER = {"type": ["string", "integer"]}
_FORWARD = _keys(
    "port to",
    port=(_PORT, "The port that the world connects to."),
    to=(_TEXT_OR_NUMBER, "The host that gets it, like 198.51.100.11, or 198.51.100.11:22 for another port."),
    protocol=(_TEXT_OR_NUMBER, "tcp (the default) or udp."),
    address=(_TEXT, "One address of the link or the pool. By default, all."),
)
_NAT = _keys(
    "from out",
    **{
        "from": (_one_or_more(_TEXT), "The hosts that are hidden: addresses, ranges and prefixes of one family."),
        "out": (_NAME, "The link or bridge that leads to the world."),
        "except": (_one_or_more(_TEXT), "Hosts out there that are routed to and from without translation."),
        "pool": (_TEXT, f"Up to {model.MAX_POOL} addresses to hide behind. By default, the link's own."),
        "forward": (_list(_FORWARD), "Ports that lead inward."),
    },
)
_FIREWALL_RULE = _keys(
    "action",
    **{
        "action": (_words(*model.Action, also="accept drop"), "allow or deny."),
        "from": (_one_or_more(_TEXT), "Who opens the flow: links, addresses, or those addresses on those links."),
        "to": (_one_or_more(_TEXT), "Likewise, to whom. By default any."),
        "protocol": (_one_or_more(_TEXT_OR_NUMBER), "tcp, udp, icmp, sctp, gre, esp or a number. By default any."),
        "ports": (_one_or_more(_TEXT_OR_NUMBER), "The destination's ports and ranges. By default of TCP and UDP."),
    },
)
_FIREWALL = _keys(
    rules=(_list(_FIREWALL_RULE), "The first that matches a flow decides. One that matches none passes."),
    outbound_only=(_one_or_more(_NAME), "Links and bridges toward which no other may open a flow, but by a rule."),
    include=(_TEXT, "The site's own nftables file. All forwarded traffic then goes through Linux at first."),
)
_FLOWS = _keys(
    offload_above=(
        _number(1, 50_000, "off", also="false no"),
        "The packets a second at which a flow under NAT or the firewall bypasses Linux. By default 200.",
    ),
    limit=(_number(1, model.MAX_OFFLOADED_FLOWS), "The most that do so. By default a million."),
)
_FABRIC_MTU = {"type": ["string", "integer"], "examples": [2048, 4096]}
_PARTITION = _keys(
    "pkey",
    pkey=(_HARDWARE, "Its key, in hex."),
    mtu=(_FABRIC_MTU, "In place of the fabric's."),
    members=(_one_or_more(_HARDWARE), "The port GUIDs in it, besides ours. By default, every port."),
)
_SUBNET_MANAGER = _keys(
    mtu=(_FABRIC_MTU, "That of the IPoIB groups: 2048 (the default) or 4096."),
    partitions=(_list(_PARTITION), "Besides the default one and those of the links, or to limit their members."),
) | {"type": ["object", "null", "boolean", "string"]}
_LEASE = _keys(
    "match address",
    match=(_HARDWARE, "A port GUID, or a MAC."),
    address=(_TEXT, "The address that it always gets."),
    name=(_TEXT, "Its host name."),
)
_DHCP = _keys(
    relay=(_one_or_more(_TEXT), "The servers to pass requests to. Without it, the gateway is the server."),
    range=(_TEXT, "The addresses that any host may get, like 198.51.100.100-199."),
    leases=(_list(_LEASE), "Fixed addresses."),
    lease_time=(_TEXT_OR_NUMBER, "Like 30m or 2d. By default 12h."),
    dns=(_one_or_more(_TEXT), "The name servers to announce. By default the gateway, if it forwards DNS there."),
    domain=(_TEXT, "The hosts' domain."),
)
_DNS = _keys(
    links=(_one_or_more(_NAME), "The links and bridges whose hosts may ask."),
    servers=(_one_or_more(_TEXT), "Whom the gateway asks. By default those of a link's lease, or else management's."),
)
_AS = {"type": ["integer", "number", "string"]}
_NEIGHBOUR = _keys(
    "address as",
    address=(_TEXT, "A router in the subnet of a link. Routes of its address's family are exchanged."),
    bfd=({"type": ["boolean", "string"]}, "on finds it dead within a second. By default off."),
    **{"as": (_AS, "Its AS number.")},
)
_BGP = _keys(
    "as neighbours",
    router_id=(_TEXT, "By default the first IPv4 address of a link."),
    neighbours=(_list(_NEIGHBOUR), "The routers to speak with."),
    announce=(_one_or_more(_NAME), "The links whose subnets are announced while they are up. By default InfiniBand's."),
    **{"as": (_AS, "The gateway's AS number.")},
)
_FRR = _keys(
    "include",
    include=(_TEXT, "The full path of a file in FRR's own language."),
    links=(_one_or_more(_NAME), "The links and bridges on which BGP, BFD and OSPF are let in from any host."),
)
_REDUNDANCY = _keys(
    "id addresses",
    id=(_number(1, 255), "VRRP's ID, the same on both gateways. No other router on these links may use it."),
    addresses=(_one_or_more(_TEXT), "The virtual addresses, each in the subnet of a link. They move together."),
    priority=(_number(1, 254), f"The higher is master. By default {model.DEFAULT_PRIORITY}."),
    failback=(
        {"type": ["integer", "string", "boolean"]},
        f"Seconds before the higher priority takes them back, or off. By default {model.DEFAULT_FAILBACK}.",
    ),
    standby=({"type": ["boolean", "string"]}, 'on claims nothing until "applianctl takeover". By default off.'),
)

SCHEMA: Schema = {
    "$schema": "http://json-schema.org/draft-07/schema#",
    "title": "The config of the gateway between Ethernet and IP over InfiniBand",
    **_keys(
        "version",
        version=({"enum": [model.FORMAT_VERSION, str(model.FORMAT_VERSION)]}, f"Always {model.FORMAT_VERSION}."),
        ethernet=(_named(_ETHERNET), "The Ethernet links, by name."),
        infiniband=(_named(_INFINIBAND), "The InfiniBand links, by name."),
        bridges=(_named(_BRIDGE), "Links that share one subnet, by the bridge's name."),
        peers=(_list(_RULE), "Rules for hosts. For each setting a GUID wins, and then the fewest addresses."),
        routes=(_list(_ROUTE), "Static routes."),
        multicast=(_MULTICAST, "Which multicast is forwarded."),
        mss=(_MSS, "clamp (the default) lowers TCP's MSS to suit both ends; translate lets each keep its own; or off."),
        connections=(_CONNECTIONS, "Limits on connected mode."),
        dataplane=(_DATAPLANE, "The dataplane's size. By default it is worked out from the machine."),
        metrics=(_METRICS, "Where Prometheus finds the gateway. Without it, nothing listens."),
        management=(_MANAGEMENT, "How the gateway itself is reached. Without it, only by the console."),
        nat=(_list(_NAT), "Hides hosts behind the gateway's address. The first rule that matches counts."),
        firewall=(_FIREWALL, "Which flows may be opened between links."),
        flows=(_FLOWS, "When flows under NAT or the firewall bypass Linux."),
        subnet_manager=(_SUBNET_MANAGER, "on, or these settings, runs OpenSM while the fabric has no other."),
        dhcp=(_named(_DHCP), "A DHCP relay or server, by the name of its link or bridge."),
        dns=(_DNS, "A DNS forwarder."),
        bgp=(_BGP, "Announces the gateway's subnets, and learns routes."),
        frr=(_FRR, "A site's own config for FRR, beside or in place of bgp."),
        redundancy=(_one_or_more(_REDUNDANCY), "Addresses that a pair of gateways shares: one group, or a list."),
        lldp=({"type": ["boolean", "string"]}, "on speaks LLDP on the Ethernet links. By default off."),
    ),
    "type": "object",
}
