"""Lists the choices for `applianctl setup`: this machine's ports, and the partitions that the fabric gives them."""

import asyncio
from contextlib import suppress

from appliance.core.addresses import FULL_MEMBER, PARTITION_MASK, format_guid
from appliance.core.errors import Refused, Waiting
from appliance.core.varlink import Json
from appliance.fabric import discovery
from appliance.fabric.mad import MTU_BYTES
from appliance.fabric.port import Port, PortState
from appliance.fabric.sa import records
from appliance.hardware.nic_survey import Nic
from appliance.linux.kernel import Netlink
from appliance.linux.twins import ALIAS, address_of
from appliance.runtime.running import RunningConfig
from appliance.runtime.runtime import Runtime
from appliance.system import image

_SILENT = "the subnet manager does not answer"


async def survey(runtime: Runtime, running: RunningConfig) -> Json:
    async with running.lock:  # Without the lock, a reconcile could close the MAD device of a port that has no link.
        ports = []
        with suppress(Waiting):
            ports = await asyncio.to_thread(discovery.read_ports_with_pkeys)
        return {
            "ethernet": [await _ethernet(runtime, nic) for nic in await asyncio.to_thread(runtime.nics.present)],
            "infiniband": await asyncio.gather(*(_infiniband(runtime, port) for port in ports)),
            "links": [link.name for link in running.config.links],
            "manages_network": image.is_image(),
        }


async def _ethernet(runtime: Runtime, nic: Nic) -> Json:
    addresses = await runtime.kernel.run(_addresses_in_use, nic.mac)
    return {
        "port": nic.port,
        "name": nic.netdev,
        "mac": nic.mac,
        "driver": nic.driver,
        "addresses": addresses,
        "obstacle": None,  # Every NIC can be used, if only slowly.
        "why_slow": nic.why_slow,
    }


def _addresses_in_use(netlink: Netlink, mac: str | None) -> list[str]:
    """Returns the addresses that Linux would lose if the gateway took the NIC. The user may be logged in by one."""
    return [
        str(address)
        for interface in netlink.get_links()
        if interface.get_attr("IFLA_ADDRESS") == mac and interface.get_attr("IFLA_IFALIAS") != ALIAS
        for address in map(address_of, netlink.get_addr(index=interface["index"]))
        if not address.is_link_local
    ]


async def _infiniband(runtime: Runtime, port: Port) -> Json:
    is_active = port.state >= PortState.ACTIVE
    pkeys = dict.fromkeys(pkey | FULL_MEMBER for pkey in port.pkeys if pkey & PARTITION_MASK and is_active)
    partitions = await asyncio.gather(*(_partition(runtime, port, pkey) for pkey in pkeys))
    return {
        "port": port.name,
        "guid": format_guid(port.guid),
        "state": "active" if is_active else "down" if port.state <= PortState.DOWN else "no subnet manager",
        "rate_gbps": port.rate_gbps,
        "partitions": partitions,
        "has_subnet_manager": any(each["obstacle"] != _SILENT for each in partitions)
        if port.state > PortState.DOWN
        else None,
    }


async def _partition(runtime: Runtime, port: Port, pkey: int) -> Json:
    mtu, obstacle = None, "it has no IPoIB; add the flag ipoib to it in partitions.conf"
    try:
        runtime.mads.open(port)
        group = await runtime.inquiries.find_group(port, records.broadcast_mgid(pkey))
        if group and group.mtu in MTU_BYTES:
            mtu, obstacle = group.ip_mtu, ""
        elif port.drops_group_queries:
            obstacle = ""
    except TimeoutError:
        obstacle = _SILENT
    except (Refused, Waiting) as error:
        obstacle = str(error)
    return {
        "pkey": f"{pkey:#06x}",
        "full_member": pkey in port.pkeys,
        "datagram_mtu": mtu,
        "obstacle": obstacle or None,
    }
