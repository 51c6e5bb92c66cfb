"""Chooses the driver through which the dataplane uses a NIC."""

from dataclasses import dataclass
from enum import StrEnum

# These are the kernel's drivers for the NICs whose DPDK drivers we ship.
_DRIVEN_BY_DPDK = {"bnxt_en", "i40e", "iavf", "ice", "igb", "ixgbe", "ixgbevf", "virtio-pci", "vmxnet3"}
_MELLANOX = {"mlx4_core", "mlx5_core"}
# uio_pci_generic needs legacy interrupts, which an X710 (driver i40e) and virtual functions do not have. Inside a
# virtual machine, only its driver shows that a NIC is a virtual function.
_WITHOUT_LEGACY_INTERRUPTS = {"i40e", "iavf", "ixgbevf"}
# The X550, X552 and X553 raise a legacy interrupt without saying so, and Linux then turns off the whole line.
_X550_FAMILY = {
    f"8086:15{number}"
    for number in "63 aa ab ac ad ae b0 c2 c3 c4 c6 c7 c8 ca cc ce d1 e4 e5".split()  # noqa: SIM905
}
_STEERING_CURE = (
    "on the machine that has the card, set log_num_mgm_entry_size=-1 for mlx4_core in /etc/modprobe.d, run "
    '"update-initramfs -u", and reboot; if the card has an InfiniBand port too, turn its SR-IOV off'
)
IOMMU_CURE = "turn on VT-d or AMD-Vi in the firmware; give a virtual machine a virtual IOMMU"


class Binding(StrEnum):
    VFIO = "vfio-pci"
    UIO = "uio_pci_generic"
    MELLANOX = "mellanox"  # DPDK's driver works beside the kernel's driver.
    AF_PACKET = "af_packet"  # DPDK sends and receives through the kernel's driver.

    @property
    def keeps_netdev(self) -> bool:
        return self in {Binding.MELLANOX, Binding.AF_PACKET}


@dataclass(frozen=True, slots=True, kw_only=True)
class PciFacts:
    """The facts about a PCI NIC and its machine that decide the NIC's binding."""

    driver: str | None
    pci_id: str  # the vendor and the device, as in 8086:1563
    has_netdev: bool
    has_iommu_group: bool
    group_mate: str | None  # another device in the same IOMMU group, which Linux is using
    needs_direct_mapping: bool  # whether the firmware demands memory of its own for the device (an RMRR)
    allows_uio: bool
    is_locked_down: bool
    mlx4_steers_flows: bool  # whether a ConnectX-3 has device-managed flow steering


@dataclass(frozen=True, slots=True)
class Choice:
    binding: Binding
    why_slow: str | None = None  # With AF_PACKET, this says why no other binding will work.
    cure: str | None = None


def choose_binding(seat: PciFacts) -> Choice:
    """Returns the fastest binding that will work."""
    if seat.driver == "mlx4_core" and not seat.mlx4_steers_flows:
        return Choice(Binding.AF_PACKET, "the card runs without the flow steering that DPDK needs", _STEERING_CURE)
    if seat.driver in _MELLANOX:
        return Choice(Binding.MELLANOX)
    if seat.has_netdev and seat.driver not in _DRIVEN_BY_DPDK:
        return Choice(Binding.AF_PACKET, f"the dataplane has no driver for {seat.driver} NICs", "use another NIC")
    if seat.has_netdev and seat.group_mate:
        cure = "move the card to another slot, or turn on ACS in the firmware"
        return Choice(Binding.AF_PACKET, f"it shares its IOMMU group with {seat.group_mate}", cure)
    if seat.has_netdev and seat.needs_direct_mapping:
        cure = "turn off the firmware's monitoring of that slot (on an HPE server, its shared memory features)"
        return Choice(Binding.AF_PACKET, "the firmware reserves memory for it, so VFIO refuses it", cure)
    if seat.has_iommu_group:
        return Choice(Binding.VFIO)
    if not seat.allows_uio or seat.driver in _WITHOUT_LEGACY_INTERRUPTS or seat.pci_id in _X550_FAMILY:
        return Choice(Binding.AF_PACKET, "it has no IOMMU", IOMMU_CURE)
    if seat.is_locked_down:
        why = "it has no IOMMU, and a locked-down kernel (as under Secure Boot) forbids UIO"
        return Choice(Binding.AF_PACKET, why, IOMMU_CURE)
    return Choice(Binding.UIO)
