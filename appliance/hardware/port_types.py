"""Finds the ports of dual-protocol Mellanox cards, and sets each to InfiniBand or Ethernet as the config needs."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from appliance.config.model import Config, EthernetConfig, LinkConfig
from appliance.config.scalars import DevicePort, Guid, PciPort
from appliance.core.errors import Refused, Waiting
from appliance.core.files import read_attribute
from appliance.core.programs import run
from appliance.hardware.nic_survey import driver_of, scan

INFINIBAND, ETHERNET = "InfiniBand", "Ethernet"


@dataclass(frozen=True, slots=True)
class AdapterPort:
    name: DevicePort
    pci: PciPort
    guid: Guid  # the GUID that the port has, or would have, on InfiniBand
    medium: str
    # A ConnectX-3 has one PCI function, and can change a port's type while it runs. Later cards have a PCI function for
    # each port, and the type is a setting in their firmware.
    is_connectx3: bool

    def is_named_by(self, link: LinkConfig) -> bool:
        return not {self.name, self.pci, self.guid}.isdisjoint(link.ports)

    def firmware_command(self, medium: str) -> str:
        number = self.pci.number if self.is_connectx3 else int(self.pci.address[-1]) + 1
        return f"mstconfig -d {self.pci.address} set LINK_TYPE_P{number}={1 if medium == INFINIBAND else 2}"


def medium_of(link: LinkConfig) -> str:
    return ETHERNET if isinstance(link, EthernetConfig) else INFINIBAND


def adapter_ports(sysfs: Path) -> list[AdapterPort]:
    found = []
    for port in sorted(sysfs.glob("class/infiniband/*/ports/*")):
        adapter, number = port.parents[1], int(port.name)
        driver = driver_of(adapter / "device")
        if driver in {"mlx4_core", "mlx5_core"}:
            is_connectx3 = driver == "mlx4_core"
            guid = int(read_attribute(adapter / "node_guid").replace(":", "") or "0", 16) + number * is_connectx3
            pci, medium = PciPort((adapter / "device").resolve().name, number), read_attribute(port / "link_layer")
            found.append(AdapterPort(DevicePort(adapter.name, number), pci, Guid(guid), medium, is_connectx3))
    return found


def ports_of_other_medium(sysfs: Path, link: LinkConfig) -> list[AdapterPort]:
    """Returns the ports that the link could refer to, but that are set to the other medium."""
    ports = (port for port in adapter_ports(sysfs) if port.medium != medium_of(link))
    return [port for port in ports if not link.ports or port.is_named_by(link)]


def convert_ports(sysfs: Path, config: Config) -> dict[str, Refused | Waiting]:
    """Tries to change the type of each port that a link names, if that is set to the other medium.

    For each link that has such a port, it returns what must happen next.
    """
    found: dict[str, Refused | Waiting] = {}
    for port in adapter_ports(sysfs):
        links = [link for link in config.links if port.medium != medium_of(link) and port.is_named_by(link)]
        if links:
            found |= dict.fromkeys((link.name for link in links), _convert(sysfs, port, medium_of(links[0]), config))
    return found


def _convert(sysfs: Path, port: AdapterPort, medium: str, config: Config) -> Refused | Waiting:
    if rival := _rival(sysfs, port, config):
        return Refused(f"{port.name} is set to {port.medium}, which {rival} needs", "name another port")
    why_not = "only its firmware can change that"
    if port.is_connectx3:
        try:
            kind = "ib" if medium == INFINIBAND else "eth"
            run("devlink", "port", "set", f"pci/{port.pci.address}/{port.pci.number}", "type", kind)
        except Refused as refusal:
            why_not = refusal.message
        else:
            with suppress(Refused):  # udev renames the card's new devices, and must finish before we take them.
                run("udevadm", "settle", "--timeout=10")
            return Waiting(f"waiting for {port.name}, which has been set to {medium}")
    command = port.firmware_command(medium)
    return Waiting(f'{port.name} is set to {port.medium}, and {why_not}; run "{command}", and reboot')


def _rival(sysfs: Path, port: AdapterPort, config: Config) -> str | None:
    """Returns who needs the port to keep its medium, so that two links do not switch it back and forth."""
    nic = next((each for each in scan(sysfs) if each.port == port.pci), None)
    if nic and nic.is_named_by(config.management_port):
        return "management"
    for other in (link for link in config.links if medium_of(link) == port.medium):
        if port.is_named_by(other) or (
            isinstance(other, EthernetConfig) and nic and any(map(nic.is_named_by, other.ports))
        ):
            return other.name
    return None
