"""Our part in management. The port is Linux's, and a service of its own sets it up, so that it works without us."""

import asyncio
from pathlib import Path

from appliance.config.model import Config, ManagementConfig
from appliance.daemon.host import Host
from appliance.daemon.logs import log
from appliance.daemon.varlink import Json
from appliance.errors import Refused, Waiting
from appliance.linux.kernel import Netlink
from appliance.linux.twins import address_of
from appliance.programs import run
from appliance.system import console, image
from appliance.system.management import is_in_force

_UNIT = "appliance-management.service"


def follow(run_directory: Path, config: Config) -> None:
    """Blocks."""
    if image.is_image() and not is_in_force(run_directory, config):
        try:
            run("systemctl", "restart", _UNIT, timeout=None)
        except Refused as refusal:
            log.error("cannot set up management", reason=refusal.message)


def interface_of(host: Host, management: ManagementConfig) -> tuple[str, int] | None:
    try:
        return host.nics.interface_of(host.nics.find(management.port)) if management.port else None
    except Waiting:
        return None


def _read_state(netlink: Netlink, index: int) -> tuple[bool, list[str]]:
    addresses = (address_of(each) for each in netlink.get_addr(index=index))
    has_carrier = any(each["index"] == index and each.get_attr("IFLA_CARRIER") for each in netlink.get_links())
    return has_carrier, [str(each) for each in addresses if not each.is_link_local]


async def describe(host: Host, run_directory: Path, config: Config) -> tuple[Json, list[str]]:
    """For `status`, with warnings. Forwarding does not depend on any of it."""
    wanted, warnings = config.management, []
    name, index = await asyncio.to_thread(interface_of, host, wanted) or (None, None)
    has_carrier, addresses = await host.kernel.run(_read_state, index) if index else (False, [])
    if wanted.port and not index:
        warnings.append(f"Linux has no port {wanted.port}")
    elif wanted.port and not has_carrier:
        warnings.append(f"{name} has no carrier; check the cable and the switch port")
    elif wanted.port and not addresses:
        warnings.append(f"{name} has no address" + " from DHCP yet" * (not wanted.addresses))
    if not image.is_image():
        if wanted.addresses or wanted.dns or wanted.ntp or wanted.syslog:
            warnings.append('only "port" and "in_band" count here; this machine\'s own tools set the rest')
    elif not is_in_force(run_directory, config):
        warnings.append(f'its settings are not in force yet; see "systemctl status {_UNIT}"')
    elif (wanted.port or wanted.in_band) and not await asyncio.to_thread(console.has_root_key):
        warnings.append(f"nobody can log in by ssh; put a public key in {image.ROOT_KEYS}")
    described = {"port": wanted.port, "interface": name, "addresses": addresses, "in_band": wanted.in_band}
    of_console = await asyncio.to_thread(console.warnings, config) if image.is_image() else []
    return described, [f"management: {each}" for each in warnings] + of_console
