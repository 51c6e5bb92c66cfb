"""Declares and checks the config section `dns`."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from appliance.config import kinds
from appliance.config.claims import Conflict, OtherHosts
from appliance.config.keys import Settings, key
from appliance.config.links import KNOWN_VRF, TWINNED_LINKS, LinkReader
from appliance.config.model import Config, Section
from appliance.config.syntax.nodes import Node
from appliance.core.addresses import IPAddress
from appliance.features.dhcp.config.shared import is_virtual, parse_name, virtual_by_vrf

_SERVERS = kinds.one_or_more(kinds.ADDRESS, "[192.0.2.53]")
_TENANT_EXAMPLE = "- {vrf: red, servers: 10.0.0.53}"
_CURE = "name the servers that it is to ask"


@dataclass(frozen=True, slots=True)
class TenantServers:
    vrf: str = key(KNOWN_VRF, "The tenant's VRF.", required=True)
    servers: tuple[IPAddress, ...] = key(_SERVERS, "The servers in that VRF that the gateway asks.", required=True)
    domains: tuple[str, ...] = key(
        kinds.one_or_more(kinds.scalar(parse_name), "[red.example]"),
        "The domains that these servers are asked about. The site's are asked about the rest.",
        default=(),
        shown="all",
    )


@dataclass(frozen=True, slots=True)
class DnsConfig:
    links: tuple[str, ...] = key(TWINNED_LINKS, "The links and bridges whose hosts may ask.", default=())
    servers: tuple[IPAddress, ...] = key(
        _SERVERS,
        "The site's servers, which the gateway asks. By default those of a link's lease, or else those of management.",
        default=(),
    )
    tenants: tuple[TenantServers, ...] = key(
        kinds.list_of(TenantServers), "The tenants that have name servers of their own.", default=()
    )


def _check_not_own(reader: LinkReader, settings: Settings, vrf: str | None) -> None:
    if own := next((x for x in settings.values.get("servers", ()) if reader.subnets.owner_in(vrf, x)), None):
        settings.report("servers", f"{own} is the gateway's own address", _CURE)


def _read_tenants(reader: LinkReader, dns: Settings) -> tuple[TenantServers, ...]:
    found: dict[str, TenantServers] = {}
    asking = {reader.twinned(name).vrf for name in dns.values.get("links", ())}
    for item in reader.document.items(dns.nodes.get("tenants"), "tenants", _TENANT_EXAMPLE):
        settings = reader.read(TenantServers, item, "a tenant", _TENANT_EXAMPLE)
        if not settings.check_complete():
            continue
        tenant = TenantServers(**settings.values)
        if not tenant.vrf:
            settings.report("vrf", "the default VRF is no tenant", 'name its servers under "servers:"')
        elif tenant.vrf in found:
            settings.report("vrf", f"{tenant.vrf} is already listed", "keep one of the two")
        elif tenant.vrf not in asking and dns.is_valid and reader.are_subnets_complete:
            settings.report("vrf", f"no link of {tenant.vrf} may ask the DNS forwarder", 'add one to "links:"')
        else:
            _check_not_own(reader, settings, tenant.vrf)
            found[tenant.vrf] = settings.gave(tenant)
    return tuple(found.values())


def _read_dns(reader: LinkReader, node: Node) -> DnsConfig:
    settings = reader.read(DnsConfig, node, "dns", "{links: ib0, servers: 192.0.2.53}")
    dns = DnsConfig(tenants=_read_tenants(reader, settings), **settings.values)
    if dns.servers and not dns.links and settings.is_valid:
        settings.report("servers", "no link may ask the DNS forwarder", 'add "links:"')
    _check_not_own(reader, settings, None)
    return settings.gave(dns)


class _Dns(Section[DnsConfig]):
    def _by_vrf(self, config: Config) -> list[tuple[str | None, DnsConfig | TenantServers]]:
        return [(None, self.of(config)), *((each.vrf, each) for each in self.of(config).tenants)]

    def conflicts(self, config: Config) -> Iterator[Conflict]:
        virtual = virtual_by_vrf(config)
        for vrf, item in self._by_vrf(config):
            for address in (each for each in virtual.get(vrf, ()) if each in item.servers):
                yield Conflict(item, "servers", is_virtual(address), _CURE)

    def other_hosts(self, config: Config) -> Iterable[OtherHosts]:
        return (OtherHosts(vrf, each, "a name server") for vrf, item in self._by_vrf(config) for each in item.servers)

    def openings(self, config: Config) -> Iterable[str]:
        links = self.of(config).links
        return (f"{config.arriving_by(name)} meta l4proto {{ tcp, udp }} th dport 53 accept" for name in links)


DNS = _Dns("dns", kinds.mapping(DnsConfig, _read_dns, may_be_blank=False), "A DNS forwarder.", default=DnsConfig())
