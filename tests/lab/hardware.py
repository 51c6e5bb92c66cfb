"""Describes the gateway guest's virtual hardware, and what it boots from."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

MANAGEMENT_MAC = "02:00:00:00:00:0a"


@dataclass(frozen=True)
class Disk:
    file: str  # The path is relative to the lab's directory.
    device: str = "virtio-blk-pci"  # This may also be usb-storage, nvme, sd-card, ide-hd, ide-cd, scsi-hd or scsi-cd.
    controller: str | None = None  # A SCSI device needs one, such as mptsas1068, pvscsi or usb-bot.
    is_read_only: bool = False
    write_log: str | None = None  # QEMU records each write and flush in this file, in the format of dm-log-writes.


@dataclass(frozen=True)
class Kernel:
    """QEMU boots this kernel directly, as a network boot loader would."""

    vmlinuz: Path
    initrd: Path
    options: str


@dataclass(frozen=True)
class Hardware:
    disks: tuple[Disk, ...] = (Disk("gateway.raw"),)  # The guest boots from the first disk.
    kernel: Kernel | None = None
    follows_boot_menu: bool = False  # The firmware's own menu chooses what boots, whichever disk is first.
    has_uefi: bool = True
    has_secure_boot: bool = False
    has_iommu: bool = True
    serial_port: int | None = 0  # The guest has only this ttyS. With None it has a screen and a USB keyboard instead.
    nic: str = "virtio-net-pci"
    mac: str | None = None  # the NIC's, if not the lab's usual one
    has_management_port: bool = False  # Its PCI address is 00:0a.0.
    boots_from_network: bool = False  # The management port has iPXE's ROM, and the firmware starts that.
    gets_config: bool = True  # The config arrives as a systemd credential.
    switch_ports: Sequence[int] = range(1, 2)  # The guest gets one InfiniBand adapter for each of these ports.
    has_second_nic: bool = False  # Its PCI address is 00:0b.0, and it uses the management port's cable.
    nodes: int = 1  # Each NUMA node has 2 GB of memory and, if there are several, one CPU.


SECOND_GATEWAY = Hardware((Disk("gateway2.raw"),), switch_ports=range(7, 8))
TWO_OF_EACH_PORT = Hardware(switch_ports=range(8, 10), has_second_nic=True)


def infiniband_ports(count: int) -> Sequence[int]:
    """Returns the switch ports of a gateway with that many adapters."""
    return Hardware.switch_ports if count == 1 else range(8, 8 + count)
