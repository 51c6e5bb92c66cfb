"""Helps tests to run commands, open TAP devices, build a fake sysfs, and wait for a condition."""

import fcntl
import json
import os
import struct
import subprocess
from pathlib import Path

from tests.support.polling import pauses

DEADLINE = 30


def sh(command: str) -> str:
    done = subprocess.run(command, shell=True, capture_output=True, text=True, check=False, timeout=DEADLINE)
    assert done.returncode == 0, f"{command}: {done.stderr}"
    return done.stdout


def ip(arguments: str):
    return json.loads(sh(f"ip -json -details {arguments}"))


def eventually(condition):
    waited = pauses(0.005)
    while not (result := condition()):
        assert next(waited) < DEADLINE, "the condition never came true"
    return result


def open_tap(name: str) -> int:
    tap = os.open("/dev/net/tun", os.O_RDWR | os.O_NONBLOCK)
    fcntl.ioctl(tap, 0x400454CA, struct.pack("16sH22x", name.encode(), 0x1002))
    return tap


def set_carrier(tap: int, up: bool) -> None:
    fcntl.ioctl(tap, 0x400454E2, struct.pack("i", up))


def write_files(directory: Path, files: dict[str, object]) -> None:
    for name, value in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(f"{value}\n")


def add_cpus(sysfs: Path, nodes=1, cores=4, threads=1, hugepage_mb=768) -> None:
    """Adds CPUs to a fake sysfs, numbered as on Intel: the first thread of every core, and then the second ones."""
    total = nodes * cores
    files = {"cpu/online": f"0-{total * threads - 1}"}
    for cpu in range(total * threads):
        siblings = range(cpu % total, total * threads, total)
        files[f"cpu/cpu{cpu}/topology/thread_siblings_list"] = ",".join(map(str, siblings))
    for node in range(nodes):
        firsts = range(node * cores, total * threads, total)
        files[f"node/node{node}/cpulist"] = ",".join(f"{first}-{first + cores - 1}" for first in firsts)
        files[f"node/node{node}/hugepages/hugepages-2048kB/nr_hugepages"] = hugepage_mb // 2
    write_files(sysfs / "devices/system", files)


def set_pcie(device: Path, speed="16.0 GT/s PCIe", lanes=16, node=0) -> None:
    write_files(device, {"current_link_speed": speed, "current_link_width": lanes, "numa_node": node})


def add_nic(sysfs: Path, address, driver, netdevs=(), *, vendor="0x8086", iommu=True, under="") -> Path:
    """Adds a NIC to a fake sysfs. `netdevs` holds a name and a MAC for each of its ports."""
    device = sysfs / "bus/pci/devices" / address
    device.mkdir(parents=True)
    for name in (driver, "vfio-pci", "uio_pci_generic"):
        (sysfs / "bus/pci/drivers" / name).mkdir(parents=True, exist_ok=True)
    (device / "driver").symlink_to(sysfs / "bus/pci/drivers" / driver)
    (device / "class").write_text("0x020000\n")
    (device / "vendor").write_text(f"{vendor}\n")
    if iommu:
        (device / "iommu_group").mkdir()
    for port, (name, mac) in enumerate(netdevs):
        netdev = device / under / "net" / name
        netdev.mkdir(parents=True)
        for attribute, value in {"address": mac, "dev_port": port, "type": 1}.items():
            (netdev / attribute).write_text(f"{value}\n")
    return device


def add_adapter(sysfs, address, driver, media, netdevs=()):
    adapter = sysfs / "class/infiniband" / driver.replace("core", "0")
    write_files(adapter, {f"ports/{number}/link_layer": each for number, each in enumerate(media, 1)})
    write_files(adapter, {"node_guid": "0002:c903:00a1:b2c0"})
    (adapter / "device").symlink_to(add_nic(sysfs, address, driver, netdevs, vendor="0x15b3"))
