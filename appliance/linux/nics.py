"""Takes Ethernet NICs from Linux for the dataplane, and hands them back."""

import json
from collections.abc import Collection, Iterator
from dataclasses import asdict, dataclass
from pathlib import Path

from appliance.config.model import EthernetPort, MacPort, NamedPort, PciPort
from appliance.errors import Refused, Waiting, listed
from appliance.linux import sysctl
from appliance.linux.kernel import Netlink

_VFIO = "vfio-pci"
_MELLANOX = "0x15b3"
_NETWORK_CLASS = "0x02"
_ARPHRD_ETHER = "1"
_IFF_NOARP = 0x80


@dataclass(frozen=True, slots=True)
class Nic:
    address: str  # PCI
    number: int  # from 1
    driver: str | None  # the kernel's own, which it had when we found it
    netdev: str | None  # likewise
    mac: str | None
    # DPDK's Mellanox drivers work beside the kernel's, which must stay.
    is_shared: bool

    @property
    def device(self) -> str:
        """As DPDK names it. A ConnectX-3 has both its ports at one address."""
        return f"{self.address},port={self.number - 1}" if self.driver == "mlx4_core" else self.address

    @property
    def muted_name(self) -> str:
        return f"mute{self.address.replace(':', '').replace('.', '')[-9:]}p{self.number}"

    def is_named_by(self, port: EthernetPort) -> bool:
        return port in (PciPort(self.address, self.number), MacPort(self.mac or ""), NamedPort(self.netdev or ""))


def _read(path: Path) -> str | None:
    try:
        return path.read_text().strip()
    except OSError:
        return None


class Nics:
    """A NIC loses its name and MAC once it is ours, so they are noted in a file that lasts until the next boot."""

    def __init__(self, sysfs: Path, memory: Path) -> None:
        self._pci = sysfs / "bus/pci"
        self._memory = memory
        self._taken = [Nic(**each) for each in json.loads(_read(memory) or "[]")]

    def present(self) -> list[Nic]:
        return [*self._taken, *self._scan()]

    def find(self, port: EthernetPort) -> Nic:
        """Changes nothing. Raises if the NIC is absent or could not be taken."""
        present = self.present()
        nic = next((each for each in present if each.is_named_by(port)), None)
        if nic is None:
            names = sorted({str(PciPort(each.address, each.number)) for each in present})
            others = f"this machine has only {listed(names)}" if names else "this machine has none"
            raise Waiting(f"waiting for Ethernet port {port}: {others}")
        if not nic.is_shared and not (self._device(nic) / "iommu_group").exists():
            raise Refused(
                f"{nic.address} cannot be given to the dataplane without an IOMMU",
                "turn on VT-d or AMD-Vi in the firmware; give a virtual machine a virtual IOMMU",
            )
        return nic

    def take(self, netlink: Netlink, nic: Nic) -> None:
        if nic not in self._taken:
            self._remember([*self._taken, nic])
        if nic.is_shared:
            self._mute(netlink, nic)
        elif self._driver(self._device(nic)) != _VFIO:
            if not (self._pci / "drivers" / _VFIO).exists():
                raise Waiting(f"waiting for the kernel module {_VFIO}")
            self._rebind(nic, _VFIO)
            if self._driver(self._device(nic)) != _VFIO:
                raise Refused(f"{_VFIO} would not take {nic.address}", "see the kernel's log")

    def hand_back(self, netlink: Netlink, keep: Collection[EthernetPort]) -> None:
        for nic in [each for each in self._taken if not any(map(each.is_named_by, keep))]:
            if nic.is_shared:
                self._unmute(netlink, nic)
            elif self._device(nic).exists():
                self._rebind(nic, "")
            self._remember([each for each in self._taken if each != nic])

    def _remember(self, taken: list[Nic]) -> None:
        self._taken = taken
        staged = self._memory.with_suffix(".new")
        staged.write_text(json.dumps([asdict(each) for each in taken]))
        staged.replace(self._memory)

    def _device(self, nic: Nic) -> Path:
        return self._pci / "devices" / nic.address

    def _scan(self) -> Iterator[Nic]:
        taken = {(each.address, each.number) for each in self._taken}
        for device in sorted(self._pci.glob("devices/*")):
            if not (_read(device / "class") or "").startswith(_NETWORK_CLASS):
                continue
            driver, is_shared = self._driver(device), _read(device / "vendor") == _MELLANOX
            netdevs = self._netdevs(device)
            for number, netdev in netdevs.items():
                if (device.name, number) not in taken:
                    yield Nic(device.name, number, driver, netdev.name, _read(netdev / "address"), is_shared)
            if not netdevs and not is_shared and (device.name, 1) not in taken:
                yield Nic(device.name, 1, driver, None, None, is_shared)

    @staticmethod
    def _driver(device: Path) -> str | None:
        link = device / "driver"
        return link.readlink().name if link.is_symlink() else None

    @classmethod
    def _netdevs(cls, device: Path) -> dict[int, Path]:
        """By port number. Other drivers than mlx4 give each port a PCI function, whatever its `dev_port`."""
        netdevs = sorted([*device.glob("net/*"), *device.glob("virtio*/net/*")])
        netdevs = [each for each in netdevs if _read(each / "type") == _ARPHRD_ETHER]
        if cls._driver(device) == "mlx4_core":
            return {int(_read(each / "dev_port") or 0) + 1: each for each in netdevs}
        return {1: netdevs[0]} if netdevs else {}

    def _rebind(self, nic: Nic, driver: str) -> None:
        """An empty driver lets the kernel choose."""
        device = self._device(nic)
        (device / "driver_override").write_text(f"{driver}\n")
        if self._driver(device):
            (device / "driver/unbind").write_text(nic.address)
        (self._pci / "drivers_probe").write_text(nic.address)

    def _netdev_of(self, nic: Nic) -> tuple[str, int] | None:
        netdev = self._netdevs(self._device(nic)).get(nic.number)
        return (netdev.name, int(_read(netdev / "ifindex") or 0)) if netdev else None

    def _mute(self, netlink: Netlink, nic: Nic) -> None:
        """The kernel's netdev shares the twin's MAC. It must stay up, and never speak."""
        netdev = self._netdev_of(nic)
        if netdev is None:
            raise Waiting(f"waiting for the kernel's driver of {nic.address}")
        name, index = netdev
        if name != nic.muted_name:
            netlink.link("set", index=index, state="down")
            netlink.link("set", index=index, ifname=nic.muted_name)
        sysctl.disable_ipv6(nic.muted_name)
        netlink.flush_addr(index=index)
        netlink.link("set", index=index, flags=_IFF_NOARP, change=_IFF_NOARP)
        netlink.link("set", index=index, state="up")

    def _unmute(self, netlink: Netlink, nic: Nic) -> None:
        if netdev := self._netdev_of(nic):
            name, index = netdev
            netlink.link("set", index=index, state="down")
            netlink.link("set", index=index, flags=0, change=_IFF_NOARP)
            sysctl.enable_ipv6(name)
            if nic.netdev and not netlink.link_lookup(ifname=nic.netdev):
                netlink.link("set", index=index, ifname=nic.netdev)
