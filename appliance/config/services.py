"""Reads the sections on what a small site has no other box for: `subnet_manager`, `dhcp` and `dns`."""

from appliance.addresses import PARTITION_MASK, AddressRange, IPAddress
from appliance.config import values
from appliance.config.document import Document, Fields
from appliance.config.links import Links
from appliance.config.model import (
    DEFAULT_FABRIC_MTU,
    DEFAULT_LEASE_SECONDS,
    DhcpConfig,
    DnsConfig,
    FixedLease,
    Guid,
    InfinibandConfig,
    MacPort,
    Partition,
    SubnetManagerConfig,
)
from appliance.config.nodes import Node, ScalarNode
from appliance.config.subnets import Subnets
from appliance.errors import Refused

_SHORTEST_LEASE = 120  # dnsmasq's
_SERVER_KEYS = "range", "leases", "lease_time", "dns", "domain"
_PARTITION_EXAMPLE = "- {pkey: 0x8001, mtu: 4096, members: [0x0002c90300a1b2c3]}"
_LEASE_EXAMPLE = "- {match: 0x0002c90300a1b2c3, address: 198.51.100.11}"


def parse_fabric_mtu(text: str) -> int:
    for mtu in (2048, 4096):
        if text.lower() in {str(mtu), str(mtu - 4), f"{mtu // 1024}k"}:
            return mtu
    raise Refused(f'"{text}" is not a fabric\'s MTU', "use 2048, or 4096 if every switch and adapter has it")


def _parse_switch(text: str) -> bool:
    return values.parse_switch(text, "write one of the two, or settings like {mtu: 4096}")


def read_subnet_manager(document: Document, links: Links, node: Node | None) -> SubnetManagerConfig | None:
    if node is None or (isinstance(node, ScalarNode) and not document.value(node, _parse_switch)):
        return None
    if not any(isinstance(link, InfinibandConfig) for link in links.links.values()):
        document.note(node, "there is no InfiniBand link to manage", 'add one under "infiniband:"')
    if isinstance(node, ScalarNode):
        return SubnetManagerConfig()

    fields = document.fields(node, "subnet_manager", ("mtu", "partitions"), "{mtu: 4096}")
    mtu = fields.get("mtu", parse_fabric_mtu) or DEFAULT_FABRIC_MTU
    partitions: dict[int, Partition] = {}
    for item in document.items(fields.nodes.get("partitions"), "partitions", _PARTITION_EXAMPLE):
        earlier_mistakes = len(document.mistakes)
        each = document.fields(item, "a partition", ("pkey", "mtu", "members"), _PARTITION_EXAMPLE)
        pkey, own_mtu = each.get("pkey", values.parse_pkey), each.get("mtu", parse_fabric_mtu)
        members = links.each(each, "members", values.parse_guid, "[0x0002c90300a1b2c3]")
        if pkey in partitions:
            each.note("pkey", f"partition {pkey & PARTITION_MASK:#06x} is already listed", "keep one of the two")
        elif pkey:
            partitions[pkey] = Partition(pkey, own_mtu or mtu, members if "members" in each.nodes else None)
        elif len(document.mistakes) == earlier_mistakes:
            document.note(item, "this partition has no key", f"write it like {_PARTITION_EXAMPLE}")
    return SubnetManagerConfig(mtu, tuple(partitions.values()))


def _parse_ipv4(text: str) -> IPAddress:
    if (address := values.parse_address(text)).version != 4:
        raise Refused(f"{text} is an IPv6 address", "DHCP is for IPv4 here")
    return address


def _parse_client(text: str) -> Guid | MacPort:
    try:
        if isinstance(port := values.parse_ethernet_port(text), MacPort):
            return port
    except Refused:
        pass
    return values.parse_guid(text)


def _parse_name(text: str) -> str:
    if ":" in text or not any(map(str.isalpha, text)):
        raise Refused(f'"{text}" is not a name', "write it like node11 or cluster.example.org")
    return values.parse_host(text).removesuffix(".")


def _parse_host_name(text: str) -> str:
    name = _parse_name(text)
    if "." in name:
        raise Refused(f"{text} has a domain in it", f'write {name.partition(".")[0]}, and set "domain:"')
    # dnsmasq would take these for a lease time, or an order.
    if name in {"ignore", "infinite"} or (name[:-1].isdigit() and name[-1] in "smhdw"):
        raise Refused(f'"{text}" cannot name a host here', "use another name")
    return name


def _parse_lease_time(text: str) -> int:
    if not _SHORTEST_LEASE <= (seconds := values.parse_seconds(text)) <= 365 * 86400:
        raise Refused(f"a lease cannot last {text}", "use from 2m to 365d")
    return seconds


def read_dhcp(document: Document, links: Links, node: Node | None) -> tuple[DhcpConfig, ...]:
    found = []
    for key, settings in document.entries(node, "dhcp", "ib0: {relay: 192.0.2.67}"):
        earlier_mistakes = len(document.mistakes)
        link = links.find_routed(key)
        fields = document.fields(settings, f"DHCP on {key.value}", ("relay", *_SERVER_KEYS), "{relay: 192.0.2.67}")
        if link is None:
            continue
        if not (own := links.subnets_of(link, 4)):
            if links.are_subnets_complete:
                document.note(key, f"{link.name} has no fixed IPv4 address", "give it one")
            continue
        dhcp = DhcpConfig(
            link=link.name,
            relay=links.each(fields, "relay", _parse_ipv4, "[192.0.2.67]"),
            range=fields.get("range", values.parse_range),
            leases=_read_leases(document, fields, own),
            lease_seconds=fields.get("lease_time", _parse_lease_time) or DEFAULT_LEASE_SECONDS,
            dns=links.each(fields, "dns", _parse_ipv4, "[192.0.2.53]"),
            domain=fields.get("domain", _parse_name),
        )
        if len(document.mistakes) == earlier_mistakes:
            _check_dhcp(document, key, fields, dhcp, own)
        found.append(fields.gave(dhcp))
    return tuple(found)


def _misplaced(hosts: AddressRange, own: Subnets) -> str | None:
    """Why hosts cannot be given these addresses."""
    suspects = own.owners(hosts.first) if hosts.num_addresses == 1 else own
    if clash := next((each.own.ip for each in suspects if each.own in hosts), None):
        return f"{clash} is the gateway's own address"
    for subnet in (each.own.network for each in own.covering(hosts.first)):
        if hosts.last in subnet:
            edges = [edge for edge in (subnet[0], subnet[-1]) if edge in hosts and subnet.prefixlen < 31]
            return f"{edges[0]} is not a host's address in {subnet}" if edges else None
    return f"{hosts if hosts.num_addresses > 1 else hosts.first} is not in a subnet of this link"


def _check_dhcp(document: Document, key: Node, fields: Fields, dhcp: DhcpConfig, own: Subnets) -> None:
    if dhcp.relay and (extra := next((each for each in _SERVER_KEYS if each in fields.nodes), None)):
        fields.note(extra, f"a relay has no {extra} of its own", 'remove either this or "relay:"')
    elif not (dhcp.relay or dhcp.range or dhcp.leases):
        document.note(key, f"DHCP on {dhcp.link} has nothing to do", 'add "relay:", "range:" or "leases:"')
    elif dhcp.range and (fault := _misplaced(dhcp.range, own)):
        fields.note("range", fault, f"name a part of {own.first.network} that is free")
    elif near := next((server for server in dhcp.relay if own.covering(server)), None):
        fields.note("relay", f"{near} is on {dhcp.link} itself", "hosts there reach it without a relay")


def _read_leases(document: Document, fields: Fields, own: Subnets) -> tuple[FixedLease, ...]:
    leases, seen = [], set[object]()
    for item in document.items(fields.nodes.get("leases"), "leases", _LEASE_EXAMPLE):
        earlier_mistakes = len(document.mistakes)
        each = document.fields(item, "a lease", ("match", "address", "name"), _LEASE_EXAMPLE)
        client, address = each.get("match", _parse_client), each.get("address", _parse_ipv4)
        name = each.get("name", _parse_host_name)
        if len(document.mistakes) > earlier_mistakes:
            continue
        if client is None or address is None:
            lacking = "address" if client else "match"
            document.note(item, f'this lease has no "{lacking}"', f"write it like {_LEASE_EXAMPLE}")
            continue
        if fault := _misplaced(AddressRange(address, address), own):
            each.note("address", fault, f"use a free address of {own.first.network}")
        for key, value in (("match", client), ("address", address), ("name", name)):
            if value and value in seen:
                each.note(key, f"{value} is in another lease already", "keep one of the two")
            seen.add(value)
        leases.append(each.gave(FixedLease(client, address, name)))
    return tuple(leases)


def read_dns(document: Document, links: Links, node: Node | None) -> DnsConfig:
    earlier_mistakes = len(document.mistakes)
    fields = document.fields(node, "dns", ("links", "servers"), "{links: ib0, servers: 192.0.2.53}")
    dns = DnsConfig(
        links.routed_names(fields, "links"), links.each(fields, "servers", values.parse_address, "[192.0.2.53]")
    )
    if dns.servers and not dns.links and len(document.mistakes) == earlier_mistakes:
        fields.note("servers", "no link may ask the DNS forwarder", 'add "links:"')
    if own := next((server for server in dns.servers if links.subnets.owners(server)), None):
        fields.note("servers", f"{own} is the gateway's own address", "name the servers that it is to ask")
    return fields.gave(dns)
