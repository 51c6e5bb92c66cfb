"""Tests a backup on the image: on the gateway that made it, on a spare with other ports, and at a first boot."""

from dataclasses import replace

import pytest

from tests.lab.hardware import Hardware
from tests.lab.paths import IMAGE
from tests.lab.topology import GATEWAY_INFINIBAND, guid_at
from tests.lab.waiting import wait_until

from .machines import MANAGED, MANAGEMENT_ADDRESS, assert_forwards, copy_of, make_key, put_files, sh, ssh, start

LEASE = "4102444800 02:00:00:00:00:21 192.0.2.121 node21 *"
LEASES = "/var/lib/appliance-dnsmasq/leases"
IDENTITY = "hostname; cat /data/ssh/host_ed25519_key.pub /data/ssh/authorized_keys"
SPARE = Hardware(has_management_port=True, gets_config=False, switch_ports=range(8, 9), mac="02:00:00:00:00:17")
# The gateway that has died names its NIC by its MAC and its adapter by its GUID, and the spare has neither.
PORTS = {"02:00:00:00:00:07": "0000:00:09.0", GATEWAY_INFINIBAND.guid: guid_at(8)}


def full_config(lab):
    return f"""{MANAGED}
users: {{root_login: off, accounts: {{netadmin: {{role: admin, ssh_keys: {make_key(lab).strip()}}}}}}}
dhcp: {{eth0: {{range: 192.0.2.100-199}}}}
firewall: {{include: /etc/appliance/site.nft}}
gateways: {{gateway-7: {{}}}}
"""


def test_a_restore_brings_back_a_lost_key_and_is_undone_unless_confirmed(lab, gateway):
    keys = "/data/ssh/authorized_keys"
    said = gateway.guest.run(f"applianctl backup /run/backup.tgz; cp {keys} /run/keys; : >{keys}")
    try:
        assert "It holds secrets" in said
        gateway.guest.run("applianctl restore - --confirm-within 1h </run/backup.tgz", timeout=300)
        assert ssh(lab, "desk", MANAGEMENT_ADDRESS).stdout == "gateway-7\n"
        gateway.ask("RollBack")
        assert (gateway.guest.run(f"cat {keys}"), gateway.status()["unconfirmed"]) == ("", None)
    finally:
        gateway.guest.run(f"cp /run/keys {keys}; rm /run/backup.tgz")


@pytest.fixture
def lost(lab, gateway):
    """Leaves a gateway's backup in /mnt/backup.tar.gz, and returns that gateway's host name and ssh keys."""
    gateway.guest.run("echo 'table inet site {}' >/etc/appliance/site.nft")
    gateway.guest.run(f"install -D -o appliance-dnsmasq /dev/stdin {LEASES} <<E\n{LEASE}\nE")
    gateway.apply(full_config(lab).replace('"0000:00:09.0"', '"02:00:00:00:00:07"'))
    assert "02:00:00:00:00:07" in gateway.saved_config()
    gateway.wait_until_healthy()
    gateway.guest.run("rm -f /mnt/backup.tar.gz; applianctl backup /mnt/backup.tar.gz")
    identity = gateway.guest.run(IDENTITY)
    lab.crash()
    return identity


def assert_takes_its_place(lab, spare, hosts, identity):
    assert_forwards(spare, hosts)
    assert (spare.guest.run(IDENTITY), spare.link("ib0")["guid"]) == (identity, guid_at(8))
    assert ("node21" in str(spare.ask("ListLeases")), "site" in spare.guest.run("nft list tables")) == (True, True)
    assert "config apply changed.yaml" in [each["change"] for each in spare.ask("ListRevisions")]
    wait_until(lambda: ssh(lab, "desk", MANAGEMENT_ADDRESS, user="netadmin").stdout == "gateway-7\n", "the admin")
    assert "Permission denied" in ssh(lab, "desk", MANAGEMENT_ADDRESS).stderr


@pytest.mark.slow
def test_a_fresh_spare_with_other_ports_takes_the_place_and_a_power_cut_undoes_half_a_restore(lab, hosts, lost):
    spare = start(lab, replace(SPARE, disks=(copy_of(lab, IMAGE),)))
    wait_until(lambda: spare.status().get("ready"), "the spare")
    fresh = spare.guest.run(IDENTITY.rpartition(" ")[0])
    refused = spare.guest.attempt("applianctl restore /mnt/backup.tar.gz", timeout=300)
    assert (refused.status, all(each in refused.stderr for each in PORTS)) == (1, True), refused.stderr
    restore = "applianctl restore /mnt/backup.tar.gz" + "".join(f" --port {old}={new}" for old, new in PORTS.items())

    spare.guest.run(f"{restore} --confirm-within 1h; sync", timeout=600)
    assert spare.guest.run(IDENTITY) == lost
    lab.crash()
    lab.boot()
    wait_until(lambda: spare.status().get("ready"), "the spare")
    assert spare.guest.run(f"{IDENTITY.rpartition(' ')[0]}; ls /etc/appliance/*.* 2>/dev/null; true") == fresh

    spare.guest.run(restore, timeout=600)
    assert_takes_its_place(lab, spare, hosts, lost)
    spare.ask("SetMtu", target="192.0.2.77", mtu="1400")
    lab.crash()
    lab.boot()
    assert_takes_its_place(lab, spare, hosts, lost)


@pytest.mark.slow
def test_a_first_boot_restores_one(lab, hosts, lost):
    disk = copy_of(lab, IMAGE)
    volume = f"{lab.directory / disk.file}@@1M"
    sh("mcopy", "-i", volume, lab.share / "backup.tar.gz", "::")
    put_files(volume, {"backup_ports": "".join(f"{old}={new}\n" for old, new in PORTS.items())})
    spare = start(lab, replace(SPARE, disks=(disk,)))
    assert_takes_its_place(lab, spare, hosts, lost)
