"""How the dataplane gets at a NIC."""

from dataclasses import dataclass
from enum import StrEnum

# The kernel's drivers for the NICs whose DPDK drivers we ship.
_DRIVEN_BY_DPDK = {"i40e", "ice", "ixgbe", "ixgbevf", "virtio-pci"}
_MELLANOX = {"mlx4_core", "mlx5_core"}


class Binding(StrEnum):
    VFIO = "vfio-pci"
    UIO = "uio_pci_generic"
    MELLANOX = "mellanox"  # DPDK's driver works beside the kernel's
    AF_PACKET = "af_packet"  # and this one through it

    @property
    def keeps_netdev(self) -> bool:
        return self in {Binding.MELLANOX, Binding.AF_PACKET}


@dataclass(frozen=True, slots=True, kw_only=True)
class Seat:
    """What matters of a PCI NIC and its machine."""

    driver: str | None
    has_netdev: bool
    has_iommu_group: bool
    group_mate: str | None  # another device of that group, which Linux is using
    allows_uio: bool


def choose_binding(seat: Seat) -> tuple[Binding, str | None]:
    """For AF_PACKET, also why nothing faster will do."""
    if seat.driver in _MELLANOX:
        return Binding.MELLANOX, None
    if not seat.has_netdev:
        return Binding.VFIO if seat.has_iommu_group else Binding.UIO, None
    if seat.driver not in _DRIVEN_BY_DPDK:
        return Binding.AF_PACKET, f"the dataplane has no driver for {seat.driver} NICs"
    if seat.has_iommu_group and seat.group_mate:
        return Binding.AF_PACKET, f"it shares its IOMMU group with {seat.group_mate}"
    if seat.has_iommu_group:
        return Binding.VFIO, None
    # An X710 lacks the legacy interrupts on which uio_pci_generic insists.
    if seat.allows_uio and seat.driver != "i40e":
        return Binding.UIO, None
    return Binding.AF_PACKET, "it has no IOMMU"
