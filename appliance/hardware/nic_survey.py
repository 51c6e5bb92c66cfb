"""Finds the machine's Ethernet NICs in sysfs."""

from collections.abc import Iterator
from dataclasses import astuple, dataclass, field
from pathlib import Path

from pyverbs import enums
from pyverbs.device import Context
from pyverbs.pyverbs_error import PyverbsError

from appliance.config.scalars import Driver, EthernetPort, MacPort, NamedPort, PciPort
from appliance.core.files import read_attribute
from appliance.hardware.cards import has_iommu
from appliance.policy.binding import Binding, PciFacts, choose_binding

_MELLANOX = "0x15b3"
_NETWORK_CLASS = "0x02"
_ARPHRD_ETHER = "1"
_HARMLESS_IN_A_GROUP = {None, "pcieport", "pci-stub", "vfio-pci"}
# These are the ring sizes for DPDK's AF_PACKET driver. A frame must fit our buffers, and a block must be a whole number
# of frames and of pages.
_PACKET_RINGS = "framesz=9344,blocksz=299008,framecnt=512"


@dataclass(frozen=True, slots=True)
class Nic:
    address: str  # the PCI address, or the MAC if the NIC is on another bus
    number: int  # the port's number, counted from 1
    driver: str | None  # the kernel driver that the NIC had when we found it
    netdev: str | None  # the interface name that it had then
    mac: str | None
    mtu: int | None  # the MTU that it had then
    binding: Binding
    why_slow: str | None = None
    cure: str | None = field(default=None, compare=False)  # what would make it fast
    asked: Driver = Driver.AUTO

    @property
    def port(self) -> EthernetPort:
        return MacPort(self.address) if self.address == self.mac else PciPort(self.address, self.number)

    @property
    def device(self) -> str:
        """Returns DPDK's name for the NIC. It includes the port for a ConnectX-3, which has two at one address."""
        if self.binding == Binding.AF_PACKET:
            return f"net_af_packet_{self.shared_netdev_name},iface={self.shared_netdev_name},{_PACKET_RINGS}"
        return f"{self.address},port={self.number - 1}" if self.driver == "mlx4_core" else self.address

    @property
    def shared_netdev_name(self) -> str:
        return f"mute{self.address.replace(':', '').replace('.', '')[-9:]}p{self.number}"

    @property
    def names(self) -> tuple[EthernetPort, ...]:
        return self.port, MacPort(self.mac or ""), NamedPort(self.netdev or "")

    def is_named_by(self, port: EthernetPort | None) -> bool:
        return port in self.names


def driver_of(device: Path) -> str | None:
    return _target_of(device / "driver")


def _target_of(link: Path) -> str | None:
    """Reads a link of sysfs in one step, because it vanishes whenever a driver lets go of its device."""
    try:
        return link.readlink().name
    except OSError:
        return None


def pci_id(device: Path, prefix: str = "") -> str:
    return ":".join(read_attribute(device / f"{prefix}{name}").removeprefix("0x") for name in ("vendor", "device"))


def netdevs_of(sysfs: Path, address: str) -> dict[int, Path]:
    """Returns a NIC's netdevs by port number.

    Only mlx4 has several ports on one PCI function. With any other driver the port is 1, whatever `dev_port` says.
    """
    device = sysfs / "bus/pci/devices" / address
    if not device.exists():
        netdevs = [each for each in _other_netdevs(sysfs) if read_attribute(each / "address") == address]
    else:
        netdevs = _ethernet_only([*device.glob("net/*"), *device.glob("virtio*/net/*")])
    if driver_of(device) == "mlx4_core":
        return {int(read_attribute(each / "dev_port") or 0) + 1: each for each in netdevs}
    return {1: netdevs[0]} if netdevs else {}


def scan(sysfs: Path) -> Iterator[Nic]:
    for device in sorted(sysfs.glob("bus/pci/devices/*")):
        if not read_attribute(device / "class").startswith(_NETWORK_CLASS):
            continue
        netdevs = netdevs_of(sysfs, device.name)
        choice = astuple(choose_binding(_seat(sysfs, device, bool(netdevs))))
        for number, netdev in netdevs.items():
            yield Nic(device.name, number, driver_of(device), *_identity(netdev), *choice)
        if not netdevs and read_attribute(device / "vendor") != _MELLANOX:
            yield Nic(device.name, 1, driver_of(device), None, None, None, *choice)
    for netdev in _other_netdevs(sysfs):
        name, mac, mtu = _identity(netdev)
        yield Nic(mac, 1, driver_of(netdev / "device"), name, mac, mtu, Binding.AF_PACKET, "it is no PCI device")


def _identity(netdev: Path) -> tuple[str, str, int | None]:
    return netdev.name, read_attribute(netdev / "address"), int(read_attribute(netdev / "mtu") or 0) or None


def _ethernet_only(netdevs: list[Path]) -> list[Path]:
    return [each for each in sorted(netdevs) if read_attribute(each / "type") == _ARPHRD_ETHER]


def _other_netdevs(sysfs: Path) -> list[Path]:
    """Returns the netdevs that are not on PCI, such as USB NICs and those on a hypervisor's own bus."""
    return [
        each
        for each in _ethernet_only(list(sysfs.glob("class/net/*")))
        if _target_of(each / "device/subsystem") not in {None, "pci", "virtio"}
    ]


def _steers_flows(adapter: str) -> bool:
    """Asks the driver, since the firmware, SR-IOV and a virtual function's host can each turn steering off."""
    try:
        with Context(name=adapter) as context:
            return bool(context.query_device().device_cap_flags & enums.IBV_DEVICE_MANAGED_FLOW_STEERING)
    except PyverbsError:
        return True  # The adapter is coming or going, and its link waits for it.


def _seat(sysfs: Path, device: Path, has_netdev: bool) -> PciFacts:
    group = sorted(device.glob("iommu_group/devices/*"))
    mates = (each.name for each in group if each.name != device.name and driver_of(each) not in _HARMLESS_IN_A_GROUP)
    lockdown = read_attribute(sysfs / "kernel/security/lockdown")
    steering = read_attribute(sysfs / "module/mlx4_core/parameters/log_num_mgm_entry_size")
    adapters = device.glob("infiniband/*") if driver_of(device) == "mlx4_core" else ()
    return PciFacts(
        driver=driver_of(device),
        pci_id=pci_id(device),
        has_netdev=has_netdev,
        has_iommu_group=(device / "iommu_group").exists(),
        group_mate=next(mates, None),
        needs_direct_mapping="direct" in read_attribute(device / "iommu_group/reserved_regions").split(),
        # UIO needs physical addresses, and DPDK uses those only on a machine with no IOMMU at all.
        allows_uio=not ((device / "physfn").exists() or has_iommu(sysfs)),
        is_locked_down=bool(lockdown) and "[none]" not in lockdown,
        mlx4_steers_flows=int(steering or 0) <= 0 and all(_steers_flows(each.name) for each in adapters),
    )
