"""Refuses a change that is sure to fail on this machine, before anything has changed. A dry run does this too."""

import asyncio
from collections import defaultdict
from contextlib import suppress

from appliance.config.model import Config, EthernetConfig, InfinibandConfig
from appliance.core.addresses import FULL_MEMBER
from appliance.core.errors import Refused, Waiting
from appliance.fabric import discovery
from appliance.gateway.gateway import Gateway
from appliance.hardware.nic_survey import Nic
from appliance.hardware.nics import device_of
from appliance.links.ethernet import EthernetLink
from appliance.links.infiniband import partition_is_taken
from appliance.linux import route_writing, twins, vrfs


async def check(gateway: Gateway, config: Config) -> None:
    nics = await _check_ethernet(gateway, config)
    await _check_infiniband(gateway, config)
    for wanted in config.links:
        if link := gateway.links.get(wanted.name):
            link.twinned.check_added_ipv6(wanted.mtu)
    await _check_names(gateway, config, {nic.netdev for nic in nics})
    _check_routes(gateway, config)


async def _check_ethernet(gateway: Gateway, config: Config) -> list[Nic]:
    """Checks the Ethernet links' ports and MTUs, and returns the NICs that the change would take from Linux."""
    running = [link for link in gateway.links.values() if isinstance(link, EthernetLink) and link.attached]
    limits = {link.attached["device"]: link for link in running if link.attached}
    places: dict[tuple[str, int | None], str] = {}
    found: dict[object, list[Nic]] = {}  # Looking for NICs is slow, and many VLANs have the same.
    for wanted in (link for link in config.links if isinstance(link, EthernetConfig)):
        link = gateway.links.get(wanted.name)
        stays = isinstance(link, EthernetLink) and link.config.ports == wanted.ports
        nics = link.nics if stays and isinstance(link, EthernetLink) else ()
        if not stays or config.management_port != gateway.config.management_port:
            with suppress(Waiting):
                if (key := (wanted.ports, wanted.bond, wanted.driver)) not in found:
                    find = gateway.runtime.nics.find_all_for
                    found[key] = await asyncio.to_thread(find, wanted, config.management_port)
                nics = found[key]
        if not nics or (link and link.config == wanted and link.attached is None):
            continue
        device = device_of(wanted, nics)
        if (other := places.setdefault((device, wanted.vlan), wanted.name)) != wanted.name:
            raise Refused(f"{wanted.name} has the same port as {other}", 'give each link its own port or "vlan:"')
        if device in limits and not (stays and link and link.config.mtu == wanted.mtu):
            limits[device].check_mtu(wanted)
    return [nic for nics in found.values() for nic in nics]


async def _check_infiniband(gateway: Gateway, config: Config) -> None:
    def places(of: Config) -> list[object]:
        return [
            (link.name, link.ports, link.bond, link.pkey) for link in of.links if isinstance(link, InfinibandConfig)
        ]

    if places(config) == places(gateway.config):
        return
    holders: defaultdict[int, dict[int, str]] = defaultdict(dict)  # by the port's GUID, and then by P_Key
    ports = gateway.runtime.ports
    ports.on_reconcile()
    for wanted in (link for link in config.links if isinstance(link, InfinibandConfig)):
        with suppress(Waiting):
            for port in discovery.choose_ports(await ports.all(), wanted):
                table = (await ports.with_pkeys(port)).pkeys
                pkey = (wanted.pkey or table[0]) | FULL_MEMBER
                if (other := holders[port.guid].setdefault(pkey, wanted.name)) != wanted.name:
                    raise partition_is_taken(other, port, pkey)
                if len(holders[port.guid]) > len(table):
                    raise Refused(
                        f"{wanted.name} does not fit, because the P_Key table of {port.name} has room for only "
                        f"{len(table)} partitions",
                        'give some links another "port:"',
                    )


async def _check_names(gateway: Gateway, config: Config, freed: set[str | None]) -> None:
    """Refuses a new twin or VRF whose name another interface has.

    The names of the NICs that the change takes, which are in `freed`, and of the VRFs that it removes count as free.
    """
    new = {link.name for link in config.twinned} - set(gateway.mirror.twins.values()) - freed - gateway.config.vrfs
    new_vrfs = config.vrfs - gateway.config.vrfs
    if not (new or new_vrfs):
        return
    for name, is_twin in (await gateway.runtime.kernel.run(twins.list_interfaces)).items():
        if name in new and not is_twin:
            raise twins.name_is_taken(name)
        if name in new_vrfs and not is_twin:
            raise vrfs.name_is_taken(name)


def _check_routes(gateway: Gateway, config: Config) -> None:
    # The running config also has the routes from DHCP leases, at its end.
    if config.routes == gateway.config.routes[: len(config.routes)]:
        return
    # Linux removes a twin's routes with the twin, so those cannot clash.
    staying = {link.name for link in config.twinned}
    leaving = {index for index, name in gateway.mirror.twins.items() if name not in staying}
    for route in set(config.routes).difference(gateway.config.routes):
        rivals = [
            each
            for each in gateway.mirror.route_mirror.candidates(route.vrf, route.to)
            if each.metric == route.metric and not leaving.issuperset(each.interfaces)
        ]
        if rivals and all(each.protocol != route_writing.PROTOCOL for each in rivals):
            raise Refused(route_writing.clash_with(route.to))
