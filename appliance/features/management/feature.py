"""Restarts the management unit when its settings change, and reports on management in `status`.

That systemd unit (see unit.py) sets up the management port, so that the port works without applianced.
"""

import asyncio

from appliance.config.model import Config
from appliance.core.errors import Refused
from appliance.core.logs import log
from appliance.core.programs import run
from appliance.core.timers import wait_for
from appliance.core.varlink import Json
from appliance.features.management.config import MANAGEMENT
from appliance.features.management.unit import is_in_force
from appliance.gateway.feature import Feature, Status, Wanted
from appliance.gateway.sessions import Sessions
from appliance.linux import units
from appliance.linux.kernel import Netlink
from appliance.linux.twins import address_of
from appliance.runtime.running import RunningConfig
from appliance.runtime.runtime import Runtime
from appliance.system import console, image

_UNIT = "appliance-management.service"


def _read_state(netlink: Netlink, index: int) -> tuple[bool, list[str]]:
    addresses = (address_of(each) for each in netlink.get_addr(index=index))
    has_carrier = any(each["index"] == index and each.get_attr("IFLA_CARRIER") for each in netlink.get_links())
    return has_carrier, [str(each) for each in addresses if not each.is_link_local]


def _has_ssh_user(config: Config) -> bool:
    return any(each.has_ssh for each in config.accounts) or console.has_root_key()


async def _describe(runtime: Runtime, config: Config) -> tuple[Json, list[str]]:
    """Returns the fields and warnings for `status`. It only warns, since forwarding works without management."""
    wanted, warnings = MANAGEMENT.of(config), []
    name, index = await asyncio.to_thread(runtime.nics.find_interface, wanted.port) or (None, None)
    has_carrier, addresses = await runtime.kernel.run(_read_state, index) if index else (False, [])
    if wanted.port and not index:
        warnings.append(f"Linux has no port {wanted.port}")
    elif wanted.port and not has_carrier:
        warnings.append(f"{name} has no carrier; check the cable and the switch port")
    elif wanted.port and not addresses:
        warnings.append(f"{name} has no address" + " from DHCP yet" * (not wanted.addresses))
    if not image.is_image():
        if wanted.addresses or wanted.dns or wanted.ntp or wanted.syslog:
            warnings.append(
                'only "port" and "in_band" apply outside the image; set the rest with this machine\'s tools'
            )
    elif not is_in_force(runtime.run_directory, config):
        warnings.append(f'its settings are not in force yet; see "systemctl status {_UNIT}"')
    elif config.admits_ssh and not await asyncio.to_thread(_has_ssh_user, config):
        warnings.append(f"nobody can log in by ssh; put a public key in {image.ROOT_KEYS}")
    described = {"port": wanted.port, "interface": name, "addresses": addresses, "in_band": wanted.in_band}
    of_console = await asyncio.to_thread(console.warnings, config) if image.is_image() else []
    return described, [f"management: {each}" for each in warnings] + of_console


def _dead_services(runtime: Runtime, config: Config) -> list[str]:
    """This call blocks."""
    if MANAGEMENT.of(config).syslog and image.is_image() and is_in_force(runtime.run_directory, config):
        return [f"management: {fault}"] if (fault := units.why_not_running("appliance-syslog", "rsyslogd")) else []
    return []


class Management(Feature):
    def __init__(self, runtime: Runtime, running: RunningConfig, sessions: Sessions) -> None:
        super().__init__(runtime, running, sessions)
        self._change_due = asyncio.Event()

    async def follow(self, wanted: Wanted) -> None:
        """Leaves the change to `run`, so that the command need not wait. The change may cut off its own login."""
        self._change_due.set()

    async def run(self) -> None:
        while image.is_image():
            await wait_for(self._change_due, None)
            await asyncio.to_thread(self._restart_unit, self.running.config)

    def _restart_unit(self, config: Config) -> None:
        if not is_in_force(self.runtime.run_directory, config):
            try:
                run("systemctl", "restart", _UNIT, timeout=None)
            except Refused as refusal:
                log.error("cannot set up management", reason=refusal.message)

    async def status(self) -> Status:
        described, warnings = await _describe(self.runtime, self.running.config)
        problems = await asyncio.to_thread(_dead_services, self.runtime, self.running.config)
        return Status({"management": described}, problems, warnings)


FEATURE = Management
