"""What the gateway guest is made of, and what it boots."""

from dataclasses import dataclass
from pathlib import Path

MANAGEMENT_MAC = "02:00:00:00:00:0a"


@dataclass(frozen=True)
class Disk:
    file: str  # in the lab's directory
    device: str = "virtio-blk-pci"  # or usb-storage, nvme, ide-hd


@dataclass(frozen=True)
class Kernel:
    """Booted as a network boot loader would."""

    vmlinuz: Path
    initrd: Path
    options: str


@dataclass(frozen=True)
class Hardware:
    disks: tuple[Disk, ...] = (Disk("gateway.raw"),)  # the first boots
    kernel: Kernel | None = None
    has_uefi: bool = True
    has_iommu: bool = True
    nic: str = "virtio-net-pci"
    has_management_port: bool = False  # at 00:0a.0
    gets_config: bool = True  # as a credential
    switch_ports: range = range(1, 2)  # one adapter for each
    has_second_nic: bool = False  # at 00:0b.0, on the management port's cable


SECOND_GATEWAY = Hardware((Disk("gateway2.raw"),), switch_ports=range(7, 8))
TWO_OF_EACH_PORT = Hardware(switch_ports=range(8, 10), has_second_nic=True)
