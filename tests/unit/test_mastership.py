"""Tests how our subnet manager stays master while it keeps tenants apart: first the rules, then the whole daemon."""

from dataclasses import dataclass, replace

import pytest

from appliance.fabric.mad import MadClass, Method, pack_mad, unpack_mad
from appliance.fabric.port import PortState
from appliance.fabric.sa.managers import GATEWAY_GROUP, ManagerRecord
from appliance.fabric.sa.records import Status
from appliance.features.opensm.fallback import Heard
from appliance.features.opensm.mastership import Mastership, View
from appliance.features.redundancy.hello import Hello, Role
from tests.support.daemon.fabric import PORT, Administrator, gid, guid
from tests.support.daemon.rig import CONFIG
from tests.support.system import eventually

UNPLUGGED = View(Heard.NO_CABLE)
NOBODY, SWEEPING = View(Heard.NOBODY, 2), View(Heard.NOBODY, 5, names_us=True)
OURS, OURS_AND_A_HOSTS = (View(heard, 5, names_us=True) for heard in (Heard.ONLY_OURS, Heard.OURS_AND_ANOTHER))
A_HOSTS = View(Heard.ANOTHER, 2, master=guid(2))
LOWER_GATEWAYS, HIGHER_GATEWAYS = (View(Heard.ANOTHER, n, master=guid(n), fingerprint=7) for n in (1, 9))


class Watch:
    def __init__(self, *history):
        self.mastership, self.now, self.restarts = Mastership(guid(5)), 0, []
        for view in history:
            self.sees(view, 30)

    def sees(self, view, seconds):
        """Observes `view` once a second for that long, and returns the mode that our manager then runs in."""
        for self.now in range(self.now + 1, self.now + 1 + seconds):  # noqa: B020
            if self.mastership.observe(view, self.now):
                self.restarts.append(self.now)
        return "insists" if self.mastership.insists else "stands" if self.mastership.fallback.runs else "off"


def test_it_stands_for_election_and_once_it_is_master_gives_way_to_none():
    watch = Watch()
    assert [watch.sees(NOBODY, 10), watch.sees(NOBODY, 600), watch.sees(OURS, 1)] == ["off", "stands", "insists"]
    assert (watch.sees(OURS_AND_A_HOSTS, 600), watch.mastership.is_master) == ("insists", True)
    assert (watch.sees(SWEEPING, 600), watch.restarts) == ("insists", [])


def test_a_master_that_was_there_first_stays_and_its_standby_gets_its_time():
    watch = Watch()
    assert watch.sees(A_HOSTS, 600) == "off"
    assert watch.mastership.complaint("mlx5_0/1", 7).startswith("tenants are not kept apart by us on mlx5_0/1")
    assert [watch.sees(NOBODY, 80), watch.sees(NOBODY, 20)] == ["off", "stands"]


def test_a_fabric_that_was_taken_from_it_is_taken_back_ever_less_often():
    watch = Watch(NOBODY, OURS)
    assert (watch.sees(A_HOSTS, 2000), watch.mastership.is_displaced) == ("insists", True)
    assert [time - 66 for time in watch.restarts] == [0, 30, 90, 210, 450, 930, 1410, 1890]
    watch.sees(OURS, 600)
    watch.restarts.clear()
    watch.sees(NOBODY, 60)  # The other manager is gone, but every port still has its LID as the manager's.
    assert [time - 2661 for time in watch.restarts] == [18, 48]


def test_it_replaces_another_gateways_manager_before_a_hosts_standby_would():
    watch = Watch()
    assert watch.sees(HIGHER_GATEWAYS, 600) == "off"
    assert watch.mastership.complaint("mlx5_0/1", 7) is None
    assert "another gateway on 0x0200000000000109 is master with other" in watch.mastership.complaint("mlx5_0/1", 8)
    assert [watch.sees(NOBODY, 8), watch.sees(NOBODY, 12), len(watch.restarts)] == ["stands", "insists", 1]
    assert Watch(HIGHER_GATEWAYS).sees(A_HOSTS, 6) == "insists"


def test_of_two_gateways_that_find_each_other_as_master_exactly_one_stops_at_once():
    assert Watch(NOBODY, OURS).sees(LOWER_GATEWAYS, 1) == "off"
    watch = Watch(NOBODY, OURS)
    assert [watch.sees(HIGHER_GATEWAYS, 10), watch.sees(HIGHER_GATEWAYS, 600), watch.restarts] == ["insists", "off", []]


def test_after_a_long_time_without_its_cable_it_tramples_no_partner():
    watch = Watch(NOBODY, OURS)
    assert [watch.sees(UNPLUGGED, 4), watch.sees(UNPLUGGED, 4)] == ["insists", "stands"]
    assert watch.sees(HIGHER_GATEWAYS, 1) == "off"


def test_without_tenants_it_gives_way_again():
    watch = Watch(NOBODY, OURS)
    for time in range(100, 130):
        watch.mastership.stand_down(OURS_AND_A_HOSTS, time)
    assert (watch.mastership.fallback.runs, watch.mastership.insists, watch.mastership.has_claim) == (
        False,
        False,
        False,
    )


@dataclass
class Managed(Administrator):
    """Simulates an SA that also reports which port its manager runs on. Port N has LID N."""

    master: int = 2
    fingerprint: int | None = None

    def answer(self, mad):
        header, _ = unpack_mad(mad, MadClass.SA)
        if header.attribute != ManagerRecord.ATTRIBUTE or self.silent or self.is_strict:
            return super().answer(mad)
        record = ManagerRecord(lid=self.master, guid=guid(self.master))
        return pack_mad(replace(header, method=Method.GET_RESPONSE), bytes(32) + record.pack())

    def _member(self, method, asked):
        if asked.mgid != GATEWAY_GROUP:
            return super()._member(method, asked)
        return Status.NO_RECORDS if self.fingerprint is None else replace(asked, qkey=self.fingerprint)


TENANT = (
    CONFIG.replace("  ib0:\n", "  red-ib: {port: mlx5_0/1, pkey: 0x8001, vrf: red}\n  ib0:\n    port: mlx5_0/1\n")
    + f"subnet_manager: {{partitions: [{{pkey: 0x8001, members: [{guid(3):#018x}, {guid(7):#018x}]}}]}}\n"
)
UNIT = f"appliance-opensm@{PORT.guid:#018x}"


class Site:
    def __init__(self, rig):
        self.rig, self.orders = rig, []

    def elect(self, port, fingerprint=None):
        self.rig.fabric.administrator.master, self.rig.fabric.administrator.fingerprint = port, fingerprint
        self.rig.ports = [replace(PORT, sm_lid=port), replace(PORT, number=2, gid=gid(8))]
        self.rig.emit("port_changed", device=PORT.device, port=PORT.number, reason="client_reregister")

    def file(self, name=f"{UNIT}.conf"):
        path = self.rig.directory / name
        return path.read_text() if path.exists() else ""

    def insists(self):
        return "ignore_other_sm TRUE" in self.file(f"opensm-{PORT.guid:#018x}.options")

    def says(self, kind):
        return " ".join(each for each in self.rig.json("status")[kind] if each.startswith("subnet_manager: "))

    def reboot(self):
        self.rig.stop()
        for file in self.rig.directory.glob("*opensm*"):
            file.unlink()
        self.rig.start(healthy=False)


@pytest.fixture
def site(rig, monkeypatch):
    site = Site(rig)
    monkeypatch.setattr("appliance.linux.units.run", lambda *words: site.orders.append(words[2:]))
    monkeypatch.setattr("appliance.linux.units.shutil.which", lambda name, path: name)
    monkeypatch.setattr("appliance.features.opensm.feature.REVIEW_INTERVAL", 0.02)
    monkeypatch.setattr("appliance.features.opensm.mastership._TAKE_BACK_AFTER", 0)
    rig.fabric.administrator = Managed()
    rig.config_file.write_text(TENANT)
    site.elect(2)
    return site


def test_status_and_doctor_name_a_sites_master_and_ours_stays_off(rig, site):
    rig.start(healthy=False)
    words = "tenants are not kept apart by us on mlx5_0/1, since a manager on 0x0200000000000102 was master"
    eventually(lambda: words in site.says("warnings"))
    assert words in str(rig.json("doctor"))
    [manager] = rig.json("status")["subnet_manager"]
    assert (manager["state"], manager["keeps_tenants_apart"], site.file()) == ("standby", False, "")


@pytest.mark.parametrize("config", [TENANT, TENANT.replace(", vrf: red", "")], ids=["tenants", "fallback"])
def test_a_manager_that_ignores_questions_about_managers_is_not_taken_for_dead(rig, site, monkeypatch, config):
    monkeypatch.setattr("appliance.runtime.inquiries._TIMEOUT", 0.5)
    rig.fabric.administrator.is_strict = True
    rig.config_file.write_text(config)
    rig.start(healthy=False)
    eventually(lambda: [each["state"] for each in rig.json("status")["subnet_manager"]] == ["standby"])
    assert site.file() == ""


def test_the_daemon_takes_the_fabric_back_and_after_a_reboot_only_from_a_tenant(rig, site):
    site.elect(9, fingerprint=1)
    rig.start(healthy=False)
    eventually(lambda: "another gateway" in site.says("warnings"))
    site.elect(2)
    eventually(lambda: site.insists() and "0x0200000000000102 has taken over" in site.says("problems"))
    site.elect(1)
    eventually(lambda: "master on mlx5_0/1, and keeps tenants apart." in rig.run("status").stdout)
    assert f"mgid={GATEWAY_GROUP},Q_Key=" in site.file()
    assert f"{guid(3):#018x}=limited" in site.file()
    assert f"{guid(8):#018x}=full" in site.file()

    # A restarted daemon must still know that our manager was the fabric's master.
    rig.stop()
    site.elect(2)
    rig.start(healthy=False)
    eventually(lambda: "has taken over" in site.says("problems"))

    site.reboot()
    eventually(lambda: "was master before ours" in site.says("warnings"))
    site.elect(3)
    eventually(site.insists)

    assert rig.apply(TENANT.partition("subnet_manager")[0]).exit_code == 0
    eventually(lambda: site.orders[-1] == ("stop", f"{UNIT}.service") and not site.file("fabric.json"))


def test_a_change_of_members_restarts_opensm_and_a_partner_is_known_after_a_reboot(rig, site, monkeypatch):
    hellos = []
    monkeypatch.setattr("appliance.features.redundancy.partners.Partners.hellos", lambda _: list(hellos))
    monkeypatch.setattr("appliance.features.opensm.fallback._FIRST_TIMEOUT", 0)
    rig.config_file.write_text(config := TENANT + "redundancy: {id: 51, addresses: [192.0.2.9]}\n")
    rig.ports = [replace(PORT, state=PortState.INIT)]
    rig.start(healthy=False)
    eventually(lambda: f"{guid(7):#018x}=limited" in site.file())
    assert not site.insists()

    hellos.append(("eth0", Hello("other", {51: Role.BACKUP}, {}, ports=(guid(7),))))
    eventually(lambda: f"{guid(7):#018x}=limited" not in site.file())
    assert rig.apply(config.replace(f"{guid(3):#018x}", f"{guid(4):#018x}")).exit_code == 0
    eventually(lambda: site.orders.count(("restart", f"{UNIT}.service")) == 3)
    assert f"{guid(4):#018x}=limited" in (text := site.file())

    hellos.clear()
    site.reboot()
    assert eventually(site.file) == text


def test_a_link_that_moves_to_its_backup_port_takes_the_fabric_back_there(rig, site):
    rig.config_file.write_text(TENANT.replace("    port: mlx5_0/1", "    port: [mlx5_0/1, mlx5_0/2]"))
    site.elect(1)
    (rig.directory / f"{UNIT}.conf").write_text("ours runs")
    rig.start(healthy=False)
    eventually(site.insists)
    # Only ib0 has a backup port, so red-ib stays on the dead one. A host's manager is the master of the fabric.
    rig.ports = [replace(PORT, state=PortState.DOWN), replace(PORT, number=2, gid=gid(8))]
    rig.emit("port_changed", device=PORT.device, port=PORT.number, reason="port_error")
    rig.wait_out(lambda: "ignore_other_sm TRUE" in site.file(f"opensm-{guid(8):#018x}.options"))
