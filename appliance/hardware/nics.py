"""Takes Ethernet NICs from Linux for the dataplane, and hands them back."""

import json
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path

from appliance.config.model import EthernetConfig
from appliance.config.scalars import Driver, EthernetPort
from appliance.core.errors import Refused, Waiting, listed
from appliance.core.files import read_attribute
from appliance.core.programs import run
from appliance.hardware import shared_netdev
from appliance.hardware.nic_survey import Nic, driver_of, netdevs_of, scan
from appliance.linux.kernel import Netlink
from appliance.policy.binding import Binding


def device_of(link: EthernetConfig, nics: Iterable[Nic]) -> str:
    """Returns the dataplane's name for a link's NIC or bond."""
    return (f"{link.bond}:" if link.bond else "") + "+".join(nic.device for nic in nics)


class Nics:
    """The machine's NICs, including those that we have taken.

    A NIC loses its name and its MAC in sysfs when we take it, so we record them in a file that lasts until the next
    boot.
    """

    def __init__(self, sysfs: Path, memory: Path) -> None:
        self._sysfs = sysfs
        self._pci = sysfs / "bus/pci"
        self._memory = memory
        self._taken = [
            Nic(**each | {"binding": Binding(each["binding"]), "asked": Driver(each["asked"])})
            for each in json.loads(read_attribute(memory) or "[]")
        ]

    def present(self) -> list[Nic]:
        taken = {each.port for each in self._taken}
        return [*self._taken, *(each for each in scan(self._sysfs) if each.port not in taken)]

    def find(self, port: EthernetPort) -> Nic:
        present = self.present()
        nic = next((each for each in present if each.is_named_by(port)), None)
        if nic is None:
            names = sorted({str(each.port) for each in present})
            others = f"this machine has only {listed(names)}" if names else "this machine has none"
            raise Waiting(f"waiting for Ethernet port {port}: {others}")
        return nic

    def find_for(self, link: EthernetConfig, management: EthernetPort | None) -> Nic:
        """Returns the link's NIC, with the binding that the link would give it. This does not take the NIC."""
        nic = self.find(link.port)
        if nic.is_named_by(management):
            raise Refused(f"{link.port} is the management port", f'use another, or "in_band: [{link.name}]" instead')
        if link.driver is Driver.AF_PACKET:
            why = "the config says so"
            return replace(nic, binding=Binding.AF_PACKET, why_slow=why, cure='remove "driver:"', asked=link.driver)
        return nic

    def find_all_for(self, link: EthernetConfig, management: EthernetPort | None) -> list[Nic]:
        """Returns all the NICs of a bond, or the one NIC of any other link."""
        nics = [self.find_for(replace(link, port=port), management) for port in link.ports]
        if len(set(nics)) < len(nics):
            raise Refused(f"{link.name} names one NIC twice", "name each port once")
        for nic in (nic for nic in nics if link.bond and nic.binding is Binding.AF_PACKET):
            raise Refused(f"{nic.port} cannot be in a bond: it needs AF_PACKET, because {nic.why_slow}", "use another")
        return nics

    def find_interface(self, port: EthernetPort | None) -> tuple[str, int] | None:
        """Returns the name and the index of the port's interface in Linux, if it has one."""
        try:
            return self.interface_of(self.find(port)) if port else None
        except Waiting:
            return None

    def interface_of(self, nic: Nic) -> tuple[str, int] | None:
        """Returns the NIC's current name and index in Linux, if it has an interface."""
        netdev = netdevs_of(self._sysfs, nic.address).get(nic.number)
        return (netdev.name, int(read_attribute(netdev / "ifindex") or 0)) if netdev else None

    def take(self, netlink: Netlink, nic: Nic) -> None:
        if nic not in self._taken:
            if any(each.port == nic.port for each in self._taken):
                raise Refused(f"another link uses {nic.port} with another driver", 'give both the same "driver:"')
            self._remember([*self._taken, nic])
        if nic.binding.keeps_netdev:
            if (interface := self.interface_of(nic)) is None:
                raise Waiting(f"waiting for the kernel's driver of {nic.address}")
            shared_netdev.silence(netlink, nic, *interface)
        elif not self._device(nic).exists():
            raise Waiting(f"waiting for Ethernet port {nic.port}, which has been removed")
        elif driver_of(self._device(nic)) != nic.binding:
            if not (self._pci / "drivers" / nic.binding).exists():
                raise Waiting(f"waiting for the kernel module {nic.binding}")
            self._rebind(nic, nic.binding)
            if driver_of(self._device(nic)) != nic.binding:
                hint = 'see the kernel\'s log, or use "driver: af_packet"'
                raise Refused(f"{nic.binding} would not take {nic.address}", hint)

    def probe_arguments(self, nic: Nic) -> str:
        """Returns what DPDK must probe to open a NIC that we have taken. That depends on the card's other ports."""
        if nic.binding is Binding.MELLANOX and nic.driver == "mlx4_core":
            # DPDK probes a ConnectX-3 only once, and fails if it is given a port that is set to InfiniBand.
            numbers = sorted({nic.number, *netdevs_of(self._sysfs, nic.address)})
            return ",".join([nic.address, *(f"port={number - 1}" for number in numbers)])
        others = self._pci.glob(f"devices/{nic.address.rpartition('.')[0]}.*")
        if nic.binding is Binding.VFIO and any(driver_of(each) == "i40e" for each in others):
            # DPDK would otherwise change registers of the whole X710, and disturb the ports that Linux has.
            return f"{nic.device},support-multi-driver=1"
        return nic.device

    def hand_back(self, netlink: Netlink, keep: Collection[EthernetConfig]) -> None:
        for nic in list(self._taken):
            if any(nic.is_named_by(port) and nic.asked is link.driver for link in keep for port in link.ports):
                continue
            if not nic.binding.keeps_netdev:
                if self._device(nic).exists():
                    self._rebind(nic, "")
                    with suppress(Refused):  # udev renames the NIC, and must finish before we can take it again.
                        run("udevadm", "settle", "--timeout=10")
            elif interface := self.interface_of(nic):
                shared_netdev.restore(netlink, nic, *interface)
            self._remember([each for each in self._taken if each != nic])

    def _remember(self, taken: list[Nic]) -> None:
        self._taken = taken
        staged = self._memory.with_suffix(".new")
        staged.write_text(json.dumps([asdict(each) for each in taken]))
        staged.replace(self._memory)

    def _device(self, nic: Nic) -> Path:
        return self._pci / "devices" / nic.address

    def _rebind(self, nic: Nic, driver: str) -> None:
        """Binds the NIC to a driver. If `driver` is empty, the kernel chooses one."""
        device = self._device(nic)
        (device / "driver_override").write_text(f"{driver}\n")
        if driver_of(device):
            (device / "driver/unbind").write_text(nic.address)
        (self._pci / "drivers_probe").write_text(nic.address)
