"""Builds the QEMU command line of each guest. Relative paths in it are relative to the lab's directory."""

import base64
import os
import shlex
from pathlib import Path

from . import kvm
from .hardware import MANAGEMENT_MAC, Hardware
from .machine import CHANNELS
from .paths import BUILT, GUEST_TOOLS, SOURCES

FIRMWARE = Path("/usr/share/OVMF/OVMF_CODE_4M.fd")
SECURE_FIRMWARE = Path("/usr/share/OVMF/OVMF_CODE_4M.secboot.fd")
# Each gateway gets its own copy of these.
FIRMWARE_VARIABLES = {
    "firmware-variables": Path("/usr/share/OVMF/OVMF_VARS_4M.fd"),
    "secure-variables": BUILT / "secure-variables.fd",
}

# This CPU has the features of x86-64-v2, which is the least that the image needs. It identifies itself as an Atom that
# cannot speculate, so Linux skips its mitigations for Meltdown and Spectre, which are slow to emulate.
EMULATED_CPU = "qemu64,vendor=GenuineIntel,family=6,model=54,-svm,+ssse3,+sse4.1,+sse4.2,+popcnt"

# The console's password is "lab". This is what `openssl passwd -6 -salt lab lab` prints.
PASSWORD_HASH = b"$6$lab$8Didkn.UcNG/jLg7V7QIVX8TXEUMaHiIjiDSTr0wAgIU0I3PLx3iJU9IWSsHB2a53VxKmQZAq1Hyy09qF/fXn1"


def processor() -> str:
    return kvm.OPTIONS if kvm.is_wanted_and_works() else f"-accel tcg -cpu {EMULATED_CPU}"


def common(name: str, has_iommu: bool = False, serial_port: int | None = 0) -> list[str]:
    command = shlex.split(f"""
        qemu-system-x86_64 -name {name} -machine q35 {processor()} -m 2G -nodefaults -display none
        -chardev socket,id=console,path={name}.console.sock,server=on,wait=off,logfile={name}.log""")
    if has_iommu:
        command += ["-device", "intel-iommu,intremap=on"]  # QEMU needs the IOMMU before any PCI device.
    if serial_port is None:
        command += shlex.split("-machine i8042=off -device VGA -device qemu-xhci,id=bmc -device usb-kbd,bus=bmc.0")
    else:
        command += ["-device", f"isa-serial,index={serial_port},chardev=console"]
    command += shlex.split(f"""
        -device virtio-rng-pci
        -virtfs local,path=share,mount_tag=share,security_model=none
        -virtfs local,path={shlex.quote(str(GUEST_TOOLS))},mount_tag=tools,security_model=none,readonly=on
        -netdev stream,id=fabric,addr.type=unix,addr.path=switch.sock
        -device virtio-net-pci,netdev=fabric,addr=8,romfile=
        -device virtio-serial,max_ports={CHANNELS + 1}""")
    for number in range(CHANNELS):
        command += shlex.split(f"""
            -chardev socket,id=agent{number},path={name}.{number}.sock,server=on,wait=off
            -device virtserialport,chardev=agent{number}""")
    return command


def hosts(ethernet_capture: Path | None, is_pair: bool) -> list[str]:
    # The NIC states a speed, because Linux's LACP does not use a port whose speed is unknown.
    nic = "virtio-net-pci,romfile=,speed=10000,duplex=full"
    command = common("hosts")
    # With a pair, the Ethernet switch listens on the socket. A single gateway connects straight to this guest.
    end = "server=off" if is_pair else "server=on"
    command += shlex.split(f"""
        -append 'console=ttyS0 quiet net.ifnames=0 mitigations=off norandmaps panic=-1' -no-reboot
        -netdev stream,id=ethernet,addr.type=unix,addr.path=ethernet.sock,{end}
        -device {nic},netdev=ethernet,addr=9,host_mtu=9000,mac=02:00:00:00:00:05
        -netdev stream,id=management,addr.type=unix,addr.path=management.sock,server=on
        -device {nic},netdev=management,addr=a,mac=02:00:00:00:00:06""")
    command += ["-kernel", f"{BUILT}/vmlinuz", "-initrd", f"{BUILT}/initrd.img"]
    command += ["-drive", f"file={BUILT}/hosts.img,format=raw,if=virtio,snapshot=on"]
    if ethernet_capture:
        command += ["-object", f"filter-dump,id=capture,netdev=ethernet,maxlen=256,file={ethernet_capture}"]
    return command


def firmware(hardware: Hardware, suffix: str) -> list[str]:
    if not hardware.has_uefi:
        return []
    code, variables, command = FIRMWARE, "firmware-variables", []
    if hardware.has_secure_boot:
        code, variables = SECURE_FIRMWARE, "secure-variables"
        command += ["-machine", "smm=on", "-global", "driver=cfi.pflash01,property=secure,value=on"]
    command += ["-drive", f"if=pflash,format=raw,readonly=on,file={code}"]
    return [*command, "-drive", f"if=pflash,format=raw,file={variables}{suffix}.fd"]


def storage(hardware: Hardware) -> list[str]:
    command = []
    if any((disk.controller or disk.device).startswith("usb-") for disk in hardware.disks):
        command += ["-device", "qemu-xhci,addr=10"]
    for number, disk in enumerate(hardware.disks):
        form = "qcow2" if disk.file.endswith(".qcow2") else "raw"
        drive = f"if=none,id=disk{number},format={form},cache=unsafe,file={disk.file}"
        if disk.write_log:
            drive = (
                f"if=none,id=disk{number},driver=blklogwrites,file.filename={disk.file},log.filename={disk.write_log}"
            )
            drive += ",log-super-update-interval=1"
        command += ["-drive", drive + ",readonly=on" * disk.is_read_only]
        if disk.device == "sd-card":  # It has neither a serial number nor a place in the boot order.
            command += ["-device", "sdhci-pci", "-device", f"sd-card,drive=disk{number}"]
            continue
        device = f"{disk.device},drive=disk{number},serial=disk{number}"
        device += ",bootindex=1" * (number == 0 and not hardware.follows_boot_menu)
        if disk.controller:
            command += ["-device", f"{disk.controller},id=controller{number}"]
            device += f",bus=controller{number}.0"
        command += ["-device", device]
    if kernel := hardware.kernel:
        command += ["-kernel", str(kernel.vmlinuz), "-initrd", str(kernel.initrd), "-append", kernel.options]
    return command


def network(hardware: Hardware, suffix: str) -> list[str]:
    nic = f"{hardware.nic},romfile="
    if hardware.nic == "virtio-net-pci":
        nic += ",host_mtu=9000,disable-legacy=on" + ",iommu_platform=on" * hardware.has_iommu
    command = ["-netdev", "stream,id=ethernet,addr.type=unix,addr.path=ethernet.sock,server=off"]
    mac = hardware.mac or f"02:00:00:00:{suffix:0>2}:07"
    command += ["-device", f"{nic},netdev=ethernet,addr=9,mac={mac}"]
    if hardware.has_second_nic:
        command += ["-netdev", "stream,id=second,addr.type=unix,addr.path=management.sock,server=off"]
        command += ["-device", f"{nic},netdev=second,addr=b,mac=02:00:00:00:00:0b"]
    if hardware.has_management_port:
        command += ["-netdev", "stream,id=management,addr.type=unix,addr.path=management.sock,server=off"]
        # QEMU's default ROM is iPXE.
        rom = "bootindex=0" if hardware.boots_from_network else "romfile="
        command += ["-device", f"virtio-net-pci,netdev=management,addr=a,{rom},mac={MANAGEMENT_MAC}"]
    return command


def processors_and_nodes(nodes: int) -> list[str]:
    if nodes == 1:
        return ["-smp", os.environ.get("LAB_GATEWAY_CPUS", "1")]
    command = ["-smp", f"{nodes},sockets={nodes}", "-m", f"{2 * nodes}G"]
    for node in range(nodes):
        command += ["-object", f"memory-backend-ram,id=memory{node},size=2G"]
        command += ["-numa", f"node,nodeid={node},cpus={node},memdev=memory{node}"]
    return command


def gateway(name: str, hardware: Hardware, config: bytes, is_pair: bool) -> list[str]:
    suffix = name.removeprefix("gateway")
    command = common(name, hardware.has_iommu, hardware.serial_port)
    if hardware.nodes > 1:  # With a thread for each emulated CPU, a boot occasionally dies.
        command = ["tcg,thread=single" if word == "tcg" else word for word in command]
    command += network(hardware, suffix) + firmware(hardware, suffix) + storage(hardware)
    command += [*processors_and_nodes(hardware.nodes), "-qmp", f"unix:{name}.monitor.sock,server=on,wait=off"]

    # The image is booted as shipped. All that the lab adds arrives as systemd credentials.
    credentials = {path.name: path.read_bytes() for path in (SOURCES / "credentials").iterdir()}
    credentials["lab.adapters"] = f"first_port={hardware.switch_ports[0]} count={len(hardware.switch_ports)}".encode()
    if is_pair:
        credentials["system.hostname"] = name.encode()
    if hardware.gets_config:
        credentials["appliance.config"] = config
        credentials["passwd.hashed-password.root"] = PASSWORD_HASH
    for key, value in credentials.items():
        command += ["-smbios", f"type=11,value=io.systemd.credential.binary:{key}={base64.b64encode(value).decode()}"]
    return command
