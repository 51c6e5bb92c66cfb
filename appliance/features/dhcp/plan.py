"""Works out what each VRF's dnsmasq is to do. One VRF's plan holds nothing of another's."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from appliance.config.leases import Lease
from appliance.config.model import Config
from appliance.core.addresses import IPAddress, IPInterface
from appliance.features.dhcp.config.dhcp import DHCP, DhcpConfig
from appliance.features.dhcp.config.dns import DNS, TenantServers
from appliance.features.dhcp.config.ipv6 import DHCPV6
from appliance.features.dhcp.config.shared import virtual_by_link


@dataclass(frozen=True, slots=True)
class ServedLink:
    name: str
    own: list[IPInterface]
    virtual: list[IPAddress]
    dhcp: DhcpConfig | None
    mtu: int | None  # what DHCP announces
    forwards_dns: bool
    dhcpv6_servers: tuple[IPAddress, ...]


@dataclass(frozen=True, slots=True)
class Plan:
    vrf: str | None
    site_servers: tuple[IPAddress, ...]  # These are in the default VRF. Without any, management's are asked.
    tenant_servers: TenantServers | None
    links: list[ServedLink] = field(default_factory=list)

    @property
    def needs_resolver(self) -> bool:
        """Whether the forwarder knows no servers but those in /etc/resolv.conf."""
        return any(link.forwards_dns for link in self.links) and not (self.site_servers or self.tenant_servers)


def plans(
    config: Config, leases: Mapping[str, Lease], mtus: Mapping[str, int | None] | None = None
) -> dict[str | None, Plan]:
    """Returns a plan for each VRF that needs dnsmasq. `leases` are those that the gateway has as a DHCP client."""
    dns, virtual = DNS.of(config), virtual_by_link(config)
    dhcp, asking = {each.link: each for each in DHCP.of(config)}, set(dns.links)
    relays = {each.link: each.relay for each in DHCPV6.of(config)}
    offered: dict[str | None, tuple[IPAddress, ...]] = {}
    for name, lease in leases.items():
        vrf = config.vrf_of(name)
        offered[vrf] = *offered.get(vrf, ()), *lease.name_servers
    tenants: dict[str | None, TenantServers] = {vrf: TenantServers(vrf, x) for vrf, x in offered.items() if vrf and x}
    tenants |= {each.vrf: each for each in dns.tenants}

    found: dict[str | None, Plan] = {}
    for name in dict.fromkeys([*dns.links, *dhcp, *relays]):
        if (vrf := config.vrf_of(name)) not in found:
            found[vrf] = Plan(vrf, dns.servers or offered.get(None, ()), tenants.get(vrf))
        addresses, mtu = (config.addresses_on(name), virtual.get(name, [])), (mtus or {}).get(name)
        found[vrf].links.append(ServedLink(name, *addresses, dhcp.get(name), mtu, name in asking, relays.get(name, ())))
    return found
