"""Chooses the driver through which the dataplane uses a NIC."""

from dataclasses import dataclass
from enum import StrEnum

# These are the kernel's drivers for the NICs whose DPDK drivers we ship.
_DRIVEN_BY_DPDK = {"i40e", "ice", "ixgbe", "ixgbevf", "virtio-pci"}
_MELLANOX = {"mlx4_core", "mlx5_core"}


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
    has_netdev: bool
    has_iommu_group: bool
    group_mate: str | None  # another device in the same IOMMU group, which Linux is using
    allows_uio: bool


def choose_binding(seat: PciFacts) -> tuple[Binding, str | None]:
    """Returns the fastest binding that will work. If that is AF_PACKET, it also returns why no other will."""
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
    # uio_pci_generic needs legacy interrupts, which an X710 (driver i40e) does not have.
    if seat.allows_uio and seat.driver != "i40e":
        return Binding.UIO, None
    return Binding.AF_PACKET, "it has no IOMMU"
