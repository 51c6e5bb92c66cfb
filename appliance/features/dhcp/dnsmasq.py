"""Writes the config of one VRF's dnsmasq."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

from appliance.config.scalars import Guid
from appliance.config.values import default_route
from appliance.core.addresses import AddressRange, IPAddress, IPInterface, IPNetwork
from appliance.features.dhcp import boot
from appliance.features.dhcp.config.dhcp import DhcpConfig
from appliance.features.dhcp.leases import BY_DUID, BY_LINK_TYPE, file_of
from appliance.features.dhcp.plan import Plan, ServedLink

_MOST_LEASES = 65536
# dnsmasq allocates its whole cache at the start, and there may be hundreds of tenants.
_CACHED_NAMES, _CACHED_NAMES_OF_TENANT = 10000, 2000
# dnsmasq takes the two identifiers for different clients. A booted system therefore cannot get its address until the
# firmware's lease has ended, so that lease is short.
_FIRMWARE_LEASE = "2m"


def config_file(plan: Plan) -> str:
    lines = ["bind-dynamic", "except-interface=lo", "no-hosts", "quiet-dhcp"]
    lines += (f"interface={link.name}" for link in plan.links)
    lines += _forwarder(plan) if any(link.forwards_dns for link in plan.links) else ["port=0"]
    lines += [f"dhcp-lease-max={_MOST_LEASES}", f"dhcp-leasefile={file_of(plan.vrf)}"]
    for link in plan.links:
        if link.dhcp and link.dhcp.relay:
            own = next(each.ip for each in link.own if each.version == 4)
            lines += (f"dhcp-relay={own},{server}" for server in link.dhcp.relay)
        elif link.dhcp:
            lines += [*_server(link, link.dhcp), *boot.lines(link.name, link.dhcp.boot)]
        for server in link.dhcpv6_servers:
            own_ipv6 = next(each.ip for each in link.own if each.version == 6 and not each.is_link_local)
            lines.append(f"dhcp-relay={own_ipv6},{server}")
    return "\n".join(lines) + "\n"


def _forwarder(plan: Plan) -> Iterator[str]:
    yield from (f"cache-size={_CACHED_NAMES_OF_TENANT if plan.vrf else _CACHED_NAMES}", "dns-forward-max=1024")
    if tenant := plan.tenant_servers:
        for domain in [f"/{each}/" for each in tenant.domains] or [""]:
            yield from (f"server={domain}{server}@{tenant.vrf}" for server in tenant.servers)
    if tenant and not tenant.domains:
        yield "no-resolv"
    elif plan.site_servers:
        yield from ("no-resolv", *(f"server={server}" for server in plan.site_servers))


def _server(link: ServedLink, dhcp: DhcpConfig) -> Iterator[str]:
    own: list[IPInterface] = [each for each in link.own if each.version == 4]
    virtual, forwards_dns = [each for each in link.virtual if each.version == 4], link.forwards_dns
    # This picks the first address in each subnet. In a group, hosts must get a virtual address as their router, because
    # it moves with the master.
    routers: dict[IPNetwork, IPAddress] = {each.network: each.ip for each in reversed(own)}
    routers |= {each.network: address for address in reversed(virtual) for each in own if address in each.network}
    leases = [lease for lease in dhcp.leases if lease.address not in virtual]

    def marking(subnet: IPNetwork) -> str:
        return f"set:{_in(subnet)},"

    def pool(condition: str, first: IPAddress, last: IPAddress) -> str:
        subnet = next(each.network for each in own if first in each.network)
        return f"dhcp-range=tag:{condition},{marking(subnet)}{first},{last},{subnet.netmask},{dhcp.lease_seconds}"

    for subnet in dict.fromkeys(each.network for each in own):
        yield f"dhcp-range={marking(subnet)}{subnet[0]},static,{subnet.netmask},{dhcp.lease_seconds}"
        if dhcp.domain:
            yield f"domain={dhcp.domain},{subnet}"
        yield from (f"dhcp-option=tag:{_in(subnet)},{each}" for each in _routing(dhcp, subnet, routers[subnet]))
        if forwards_dns and not dhcp.dns:
            yield f"dhcp-option=tag:{_in(subnet)},option:dns-server,{routers[subnet]}"
    if link.mtu:
        yield f"dhcp-option=tag:{dhcp.link},option:mtu,{link.mtu}"
    if dhcp.dns or not forwards_dns:  # dnsmasq tags a request with the name of its interface.
        yield ",".join([f"dhcp-option=tag:{dhcp.link}", "option:dns-server", *map(str, dhcp.dns)])
    if dhcp.range:
        taken = [*virtual, *(lease.address for lease in leases)]
        yield from (pool(f"!{_fixed(dhcp)}", *part) for part in _without(dhcp.range, taken))
    for lease in leases:
        name = [lease.name] if lease.name else []
        if not isinstance(lease.match, Guid):
            yield ",".join([f"dhcp-host={lease.match}", str(lease.address), *name])
            continue
        # dnsmasq allows an address in only one dhcp-host line, but a GUID has two identifiers. So both lines set a tag,
        # and the tag selects a range that holds only this address.
        guid, tags = lease.match.value.to_bytes(8).hex(":"), [f"set:{_fixed(dhcp)}", f"set:{lease.address}"]
        yield ",".join([f"dhcp-host=id:{BY_LINK_TYPE}:{guid}", f"tag:{dhcp.link}", *tags, *name])
        yield ",".join([f"dhcp-host=id:{BY_DUID}:{guid}", f"tag:{dhcp.link}", *tags, *name, _FIRMWARE_LEASE])
        yield pool(str(lease.address), lease.address, lease.address)


def _routing(dhcp: DhcpConfig, subnet: IPNetwork, router: IPAddress) -> Iterator[str]:
    """Yields the options with the routes of a subnet's hosts.

    A client that takes the routes ignores the router (RFC 3442), so the default route is among them too.
    """
    everything = default_route(4)
    routes = {each.to: each.via or router for each in dhcp.routes if (each.via or router) in subnet}
    if dhcp.default_route:
        routes.setdefault(everything, router)
    yield f"option:router,{routes[everything]}" if everything in routes else "option:router"
    if routes.keys() - {everything}:
        yield ",".join(["option:classless-static-route", *(f"{to},{via}" for to, via in routes.items())])


def _in(subnet: IPNetwork) -> str:
    return f"_in_{subnet.network_address}_{subnet.prefixlen}"


def _fixed(dhcp: DhcpConfig) -> str:
    """Returns the tag for the link's clients that have a fixed lease by GUID.

    dnsmasq also uses the names of interfaces as tags, so this one has a form that no link's name can have.
    """
    return f"_fixed_on_{dhcp.link}"


def _without(hosts: AddressRange, others: Sequence[IPAddress]) -> Iterator[tuple[IPAddress, IPAddress]]:
    """Yields the first and last address of each part of `hosts` that remains when `others` are taken out."""
    taken = sorted((address for address in others if address in hosts), key=int)
    for before, after in pairwise([hosts.first - 1, *taken, hosts.last + 1]):
        if before + 1 != after:
            yield before + 1, after - 1
