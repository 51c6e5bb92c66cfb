"""What sysfs says of how well a card is seated and cabled."""

import re
from contextlib import suppress
from pathlib import Path

from appliance.diagnosis.machine import Card, Pcie
from appliance.linux import hardware
from appliance.linux.port_counters import read_port_counters


def _number(path: Path, pattern: str = r"^([\d.]+)") -> float:
    with suppress(OSError):
        if found := re.search(pattern, path.read_text()):
            return float(found[1])
    return 0


def _pcie(device: Path) -> Pcie:
    lanes, transfers, most_lanes, most_transfers = (
        _number(device / f"{which}_link_{what}") for which in ("current", "max") for what in ("width", "speed")
    )
    return Pcie(int(lanes), transfers, int(most_lanes), most_transfers)


def ethernet_card(sysfs: Path, address: str, gbps: float | None) -> Card:
    place = hardware.ethernet_attachment(sysfs, address, 1)
    return Card(address, gbps, place.node, _pcie(sysfs / "bus/pci/devices" / address) if place.pcie_gbps else None)


def infiniband_card(sysfs: Path, device: str, number: int, gbps: float | None) -> Card:
    """`gbps` is None while the port is down, when its width means nothing."""
    place, adapter = hardware.infiniband_attachment(sysfs, device, number), sysfs / "class/infiniband" / device
    lanes = int(_number(adapter / f"ports/{number}/rate", r"\((\d+)X")) if gbps else 0
    pcie = _pcie(adapter / "device") if place.pcie_gbps else None
    return Card(f"{device}/{number}", gbps, place.node, pcie, lanes or None, read_port_counters(sysfs, device, number))


def has_iommu(sysfs: Path) -> bool:
    return any(sysfs.glob("bus/pci/devices/*/iommu_group"))
