"""Describes a NIC's model, firmware and slot for a bug report. It leaves out the MAC and the serial number."""

import re
from contextlib import suppress
from pathlib import Path

from appliance.core.errors import Refused
from appliance.core.files import read_attribute
from appliance.core.programs import run
from appliance.hardware import cards
from appliance.hardware.nic_survey import Nic, pci_id


def describe_card(sysfs: Path, nic: Nic) -> str:
    device = sysfs / "bus/pci/devices" / nic.address
    if not device.exists():
        return "not on PCI"
    card, revision = cards.ethernet_card(sysfs, nic.address, None), read_attribute(device / "revision")
    facts = [f"PCI ID {pci_id(device)}", f"subsystem {pci_id(device, 'subsystem_')}", f"revision {revision}"]
    if pcie := card.pcie:
        facts.append(f"PCIe x{pcie.lanes} at {pcie.transfers:g} GT/s of x{pcie.most_lanes} at {pcie.most_transfers:g}")
    if card.node is not None:
        facts.append(f"node {card.node}")
    if (device / "physfn").exists():
        facts.append("a virtual function")
    return ", ".join(facts)


def read_kernel_firmware(netdev: str) -> str | None:
    with suppress(Refused):
        if found := re.search(r"^firmware-version: (.+)", run("ethtool", "--driver", netdev), re.MULTILINE):
            return found[1]
    return None
