"""The commands that show the gateway's state."""

import asyncio
from ipaddress import ip_address

from appliance.addresses import format_guid
from appliance.config import edit, values
from appliance.daemon import dhcp, exporters, flows, lldp, logs, management, pair, reports, transaction, units
from appliance.daemon.service import Service
from appliance.daemon.varlink import Json
from appliance.errors import counted
from appliance.linux.port_counters import read_port_counters
from appliance.policy.pair import Role
from appliance.services import dnsmasq
from appliance.system import slots

_PEERS_PER_TURN = 100


async def status(service: Service) -> Json:
    report = reports.status(service)
    if report["health"] == "ok" and service.is_filling:
        report |= {"health": "degraded", "problems": ["filling the dataplane's tables"]}
    await _add_services(service, report)
    report["warnings"] += exporters.warnings(service.config)
    report["management"], warnings = await management.describe(service.host, service.run_directory, service.config)
    report["warnings"] += warnings + await asyncio.to_thread(slots.warnings)
    if waiting := transaction.unconfirmed(service):
        left = counted(waiting["seconds_left"], "second")
        report["warnings"].append(f'"{waiting["change"]}" is undone in {left}, unless "applianctl confirm" is run')
    return report | {"unconfirmed": waiting}


async def _add_services(service: Service, report: Json) -> None:
    config = service.config
    report["flows"], warnings = await flows.summary(config)
    report["warnings"] += warnings
    report["subnet_manager"] = service.subnet_managers.describe()
    report["warnings"] += service.subnet_managers.warnings(config)
    report["dhcp"] = {each.link: "relay" if each.relay else "server" for each in config.dhcp}
    report["dns"] = config.dns.links
    report["bgp"], problems = await asyncio.to_thread(service.host.routing.describe, config)
    problems += await asyncio.to_thread(lambda: dhcp.problems(config) + service.subnet_managers.problems())
    report["lldp"], warnings = await asyncio.to_thread(lldp.describe, config)
    report["warnings"] += warnings
    report["redundancy"] = service.pair.describe(config)
    if config.redundancy and service.gateway:
        failure = await asyncio.to_thread(units.why_not_running, pair.UNIT, "keepalived")
        problems += service.pair.problems(config) + ([f"redundancy: {failure}"] if failure else [])
        report["warnings"] += service.pair.warnings(config)
    if (
        report["health"] == "ok"
        and config.redundancy
        and not problems
        and Role.MASTER not in service.pair.roles.values()
    ):
        report["health"] = "standby"
    if problems:
        report["problems"] += problems
        report["health"] = "degraded" if report["health"] == "ok" else report["health"]


async def leases(service: Service) -> list[Json]:
    is_serving = any(not each.relay for each in service.config.dhcp)
    found = await asyncio.to_thread(dnsmasq.read_leases, dnsmasq.LEASES) if is_serving else []
    return sorted(found, key=lambda lease: ip_address(lease["address"]))


async def links(service: Service) -> list[Json]:
    return reports.links(service)


async def peers(service: Service, target: str | None = None) -> list[Json]:
    wanted = None if target is None else values.parse_target(target)
    if isinstance(wanted, str) and wanted not in (bridge.name for bridge in service.config.bridges):
        edit.link_named(service.config, wanted)
    gateway, _ = service.running()
    described = []
    for peer in reports.matching_peers(gateway, wanted):
        description = service.descriptions.of(peer.address.guid)
        described.append(reports.peer(gateway, peer, wanted) | {"description": description})
        if len(described) % _PEERS_PER_TURN == 0:
            await asyncio.sleep(0)
    return described


async def routes(service: Service) -> list[Json]:
    return reports.routes(service.running()[0])


async def groups(service: Service) -> list[Json]:
    return reports.groups(service.running()[0])


async def counters(service: Service) -> Json:
    gateway, _ = service.running()
    ports = {link.port.name: link.port for link in gateway.infiniband_links if link.port}
    own = {
        name: await asyncio.to_thread(read_port_counters, service.host.sysfs, port.device, port.number)
        for name, port in ports.items()
    }
    found = await reports.counters(gateway) | {"ports": own}

    def read_counters() -> tuple[dict[str, int], dict[str, int]]:
        return flows.read_counters(service.config, gateway.mirror.twins)

    drops, gauges = await service.host.kernel.run_aside(read_counters)
    # The dataplane applies some of the firewall's rules itself.
    drops = {name: count + found["drops"].get(name, 0) for name, count in drops.items()}
    for section, more in (("drops", drops), ("gauges", gauges), ("descriptions", flows.DESCRIPTIONS)):
        found[section] |= more
    return found


async def events(_: Service, after: int = 0) -> list[Json]:
    return [event for event in list(logs.events) if event["id"] > after]


async def targets(service: Service) -> list[str]:
    found = [link.name for link in (*service.config.links, *service.config.bridges)]
    if gateway := service.gateway:
        for peer in gateway.peers.by_mac.values():
            found += [*map(str, gateway.peers.addresses_of(peer)), format_guid(peer.address.guid)]
    return list(dict.fromkeys(found))
