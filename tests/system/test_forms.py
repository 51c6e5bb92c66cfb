"""Checks the files that `make image` leaves in build/, without running a guest."""

import json
import re

import pytest

from .machines import BUILD, CHECKOUT, sh

ROOT = BUILD / "image/work/root"


def test_the_checksums_cover_every_form():
    checked = sh("sha256sum", "--check", "SHA256SUMS", cwd=BUILD)
    assert set(re.findall("(.*): OK", checked)) == {path.name for path in BUILD.glob("appliance.*")}


def test_it_is_under_600_mb_compressed():
    assert int(sh("sh", "-c", "zstd -1c appliance.raw | wc -c", cwd=BUILD)) < 600e6
    assert all((BUILD / f"appliance.{form}").stat().st_size < 600e6 for form in ("qcow2", "iso", "initrd", "raucb"))


def test_the_bill_lists_every_package():
    listed = {each["name"] for each in json.loads((BUILD / "appliance.cdx.json").read_text())["components"]}
    installed = (BUILD / "image/base/var/lib/dpkg/status").read_text()
    assert listed >= {*re.findall("(?m)^Package: (.*)", installed), "busybox-static", "rauc"}


def test_it_has_the_tools_and_firmware_and_no_compiler_or_test_tool():
    programs = {path.name for path in ROOT.glob("usr/*bin/*")}
    assert programs >= {"devlink", "ethtool", "ibstat", "mstconfig", "mstflint", "opensm", "perfquery", "tcpdump"}
    assert not programs & {"as", "cc", "clang", "gcc", "gdb", "iperf3", "ld", "make", "nmap", "pytest", "socat"}
    assert (ROOT / "usr/lib/firmware/intel/ice/ddp/ice.pkg").stat().st_size
    assert not [*ROOT.rglob("labib*"), *ROOT.rglob("lib*_devices.so")]


@pytest.mark.parametrize(
    "driver", ["aacraid", "hpsa", "hv_storvsc", "isci", "mpi3mr", "mptsas", "vmw_pvscsi", "xen-blkfront"]
)
def test_the_initrd_has_the_disk_driver_and_install_knows_that(driver):
    assert f"/{driver}.ko\0".encode() in (ROOT / "boot/initrd.img").read_bytes()
    assert driver.replace("-", "_") in (ROOT / "usr/share/appliance/initrd-modules").read_text().split()


def leading_files(initrd):
    """Yields the name, offset and contents of each file in the uncompressed archives that an initrd starts with."""
    at = 0
    while initrd.startswith(b"070701", at):
        size, name_size = (int(initrd[at + field : at + field + 8], 16) for field in (54, 94))
        start = (at + 110 + name_size + 3) & ~3
        yield initrd[at + 110 : at + 109 + name_size].rstrip(b"\0").decode(), start, initrd[start : start + size]
        at = re.compile(b"\0*").match(initrd, start + size).end()


def test_the_initrd_starts_with_the_microcode_of_both_makers(tmp_path):
    """Linux loads no microcode in a guest, so this reads the initrd as Linux does."""
    files = (each for each in leading_files((ROOT / "boot/initrd.img").read_bytes()) if each[2])
    (intel_name, intel_offset, intel), (amd_name, _, amd) = next(files), next(files)
    assert (intel_name, intel_offset % 16) == ("kernel/x86/microcode/GenuineIntel.bin", 0)
    (tmp_path / "intel.bin").write_bytes(intel)
    listed = sh(ROOT / "usr/sbin/iucode_tool", "--list", tmp_path / "intel.bin")
    broadwell, sapphire_rapids = "sig 0x000406f1", "sig 0x000806f8"
    assert (broadwell in listed, sapphire_rapids in listed) == (True, True)
    assert amd_name == "kernel/x86/microcode/AuthenticAMD.bin"
    assert (BUILD / "image/base/usr/lib/firmware/amd-ucode/microcode_amd_fam19h.bin").read_bytes() in amd


@pytest.mark.parametrize("driver", ["bnxt", "e1000", "i40e", "iavf", "ice", "ixgbe", "mlx4", "mlx5", "vmxnet3"])
def test_dpdk_finds_the_driver(driver):
    assert any(ROOT.glob(f"usr/lib/*/dpdk/pmds-*/librte_net_{driver}.so.*"))


def test_the_signing_key_is_in_neither_the_image_nor_git():
    line = (CHECKOUT / "keys/signing.key").read_text().splitlines()[5]
    assert sh("sh", "-c", 'grep -rlF -e "$0" . || [ $? = 1 ]', line, cwd=ROOT) == ""
    assert "/keys/" in (CHECKOUT / ".gitignore").read_text().split()
    assert sh("git", "-c", "safe.directory=*", "ls-files", "keys", cwd=CHECKOUT) == ""
