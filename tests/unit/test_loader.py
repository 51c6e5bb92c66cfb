"""Tests when shim and GRUB are renewed. tests/system/test_loader.py cuts the power under a renewal."""

import shutil
import struct
import uuid

import pytest

from appliance.system import image, loader, secure_boot, slots
from tests.support.system import sh, write_files

OLD, NEW = "grub 2.12-9\nshim 15.8", "grub 2.12-10\nshim 15.8"
X509, SHA256 = "a5c059a1-94e4-4aa7-87b5-ab155c2bf072", "c1c41626-504c-4092-aca9-41f936934328"


@pytest.fixture(autouse=True)
def machine(tmp_path, monkeypatch):
    monkeypatch.setattr(image, "DATA", tmp_path)
    monkeypatch.setattr(image, "ESP", tmp_path / "efi")
    monkeypatch.setattr(image, "LOADER", tmp_path / "loader")
    monkeypatch.setattr(secure_boot, "VARIABLES", tmp_path)
    monkeypatch.setattr(slots, "LOADER_FAULT", tmp_path / "fault")
    monkeypatch.setattr(slots, "running", lambda: "a")
    write_files(image.ESP / "EFI/BOOT", {"BOOTX64.EFI": "old", "grubx64.efi": "old", "versions": OLD})
    write_files(image.LOADER / "esp/EFI/BOOT", {"BOOTX64.EFI": "new", "grubx64.efi": "new", "versions": NEW})


def grub_after_boot():
    assert loader.main() == 0
    return (image.ESP / "EFI/BOOT/grubx64.efi").read_text().strip()


def test_a_newer_loader_replaces_the_old_one_and_leaves_nothing_else():
    assert grub_after_boot() == "new"
    sh(f"diff -r {image.ESP} {image.LOADER}/esp")
    assert slots.warnings(slots.describe()) == []


@pytest.mark.parametrize("present", [NEW, "grub 2.12-11\nshim 15.8", "grub 2.12-9\nshim 16.1"])
def test_no_part_ever_goes_back(present):
    write_files(image.ESP, {"EFI/BOOT/versions": present})
    assert grub_after_boot() == "old"


def test_a_disk_of_the_first_release_keeps_its_loader():
    (image.ESP / "EFI/BOOT/versions").unlink()
    assert grub_after_boot() == "old"


def test_a_system_on_trial_leaves_the_loader_alone():
    write_files(image.ESP, {"grub/grubenv": "ORDER=a b\na_OK=1\na_TRY=1"})
    assert grub_after_boot() == "old"


def test_a_full_partition_keeps_the_old_one_and_status_says_so(monkeypatch):
    monkeypatch.setattr(shutil, "copyfile", lambda source, _, copy=shutil.copyfile: copy(source, "/dev/full"))
    assert grub_after_boot() == "old"
    assert "No space left on device; make room" in slots.warnings(slots.describe())[-1]


def authority(directory, name):
    """Returns an authority's certificate, and a signature that names it as the issuer."""
    sh(f"""set -e; cd {directory}
        openssl req -x509 -newkey ed25519 -noenc -subj '/O=Lab/CN={name}' -keyout ca.key -out ca.pem
        openssl req -x509 -newkey ed25519 -noenc -subj /CN=signer -CA ca.pem -CAkey ca.key -keyout key -out signer.pem
        openssl x509 -in ca.pem -outform DER -out certificate
        openssl crl2pkcs7 -nocrl -certfile signer.pem -outform DER -out signature""")
    return (directory / "certificate").read_bytes(), (directory / "signature").read_bytes()


def signature_list(kind, entry):
    return uuid.UUID(kind).bytes_le + struct.pack("<III16x", 44 + len(entry), 0, 16 + len(entry)) + entry


def signed_program(signatures):
    table = b"".join(struct.pack("<I4x", 8 + len(each)) + each + bytes(-len(each) % 8) for each in signatures)
    return struct.pack("<60xI168xII", 64, 240, len(table)) + table


@pytest.mark.parametrize(
    ("signers", "trusted", "revoked", "warning"),
    [
        (["2011", "2023"], ["2011"], [], None),
        (["2011", "2023"], ["other", "2023"], ["other"], None),
        (["2023"], ["2011"], [], 'trusts no signer of the new one ("2023"); update the firmware'),
        (["2011", "2023"], ["2011", "2023"], ["2011"], 'has revoked "2011"'),
        ([], ["2011"], [], "it has none"),
    ],
)
def test_under_secure_boot_the_firmware_must_trust_the_new_shim(tmp_path, signers, trusted, revoked, warning):
    made = {name: authority(tmp_path, name) for name in {*signers, *trusted}}
    (image.LOADER / "esp/EFI/BOOT/BOOTX64.EFI").write_bytes(signed_program(made[name][1] for name in signers))
    (tmp_path / "SecureBoot-8be4df61-93ca-11d2-aa0d-00e098032b8c").write_bytes(b"\6\0\0\0\1")
    for variable, names in ("db", trusted), ("dbx", revoked):
        lists = [signature_list(SHA256, bytes(32)), *(signature_list(X509, made[name][0]) for name in names)]
        (tmp_path / f"{variable}-d719b2cb-3d3a-4596-a3bc-dad00e67656f").write_bytes(bytes(4) + b"".join(lists))
    assert grub_after_boot() == ("old" if warning else "new")
    assert [warning in each for each in slots.warnings(slots.describe())] == [True] * bool(warning)
