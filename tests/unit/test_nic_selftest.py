"""Tests what `selftest` tries on an Ethernet port, and what it reports about the card."""

import os

import pytest
from scapy.layers.inet import TCP
from scapy.layers.l2 import ARP, Ether

from appliance.config.scalars import PciPort
from appliance.diagnosis.nic_selftest import try_nic
from appliance.gateway.gateway import Gateway
from appliance.linux import probes
from tests.support.daemon.rig import CONFIG
from tests.support.system import add_nic, eventually, set_pcie, sh, write_files

NEIGHBOUR, ITS_MAC = "192.0.2.10", "52:54:00:00:00:10"


@pytest.fixture
def selftest(rig, monkeypatch):
    """Returns a function that tries a NIC of the running daemon, and returns each step's level and text."""
    sessions = []
    monkeypatch.setattr(probes, "_TIMEOUT", 0.2)
    monkeypatch.setattr(
        "appliance.gateway.supervisor.Gateway", lambda *parts: sessions.append(Gateway(*parts)) or sessions[-1]
    )

    def run(address="0000:00:09.0"):
        gateway = sessions[-1]
        found = rig.on_loop(try_nic, gateway.runtime, gateway, gateway.runtime.nics.find(PciPort(address)))
        assert NEIGHBOUR not in str(found)
        return {each.step: (each.level, each.text) for each in found}

    return run


def add_neighbour(rig):
    sh(f"ip neigh replace {NEIGHBOUR} lladdr {ITS_MAC} dev eth0 nud permanent")
    eventually(lambda: NEIGHBOUR in rig.dataplane.neighbours)


def test_a_card_is_described_whether_or_not_a_link_uses_it(rig, selftest, tmp_path, monkeypatch):
    write_files(tmp_path, {"bin/ethtool": '#!/bin/sh\n[ "$2" = ens10 ] && echo "firmware-version: 1.67, 0x80000d38"'})
    (tmp_path / "bin/ethtool").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}/bin:{os.environ['PATH']}")
    device = tmp_path / "sys/bus/pci/devices/0000:00:09.0"
    set_pcie(device, "8.0 GT/s PCIe", lanes=8, node=0)
    write_files(device, {"device": "0x1592", "subsystem_vendor": "0x8086", "subsystem_device": "0x0002"})
    write_files(device, {"revision": "0x02", "max_link_width": 16, "max_link_speed": "16.0 GT/s PCIe"})
    rig.dataplane.nic |= {"firmware": "4.40 0x8001c967"}
    rig.start()
    found = selftest()
    card = "PCI ID 8086:1592, subsystem 8086:0002, revision 0x02, PCIe x8 at 8 GT/s of x16 at 16, node 0"
    assert (found["card"], found["firmware"]) == (("ok", card), ("ok", "4.40 0x8001c967"))
    assert found["driver"] == ("ok", "DPDK 24.11.0, with the binding vfio-pci")
    assert (found["frames"][0], found["wake-ups"][0]) == ("skipped", "skipped")
    unused = selftest("0000:00:0a.0")
    assert ([*unused], unused["firmware"]) == (["card", "firmware"], ("ok", "1.67, 0x80000d38"))


def test_a_neighbour_is_drawn_out_until_each_queue_has_woken_its_worker(rig, selftest):
    def play_neighbour(name, data):
        frame = Ether(data)
        if ARP in frame and frame[ARP].pdst == NEIGHBOUR:
            reply = ARP(op=2, hwsrc=ITS_MAC, psrc=NEIGHBOUR, hwdst=frame.src, pdst=frame[ARP].psrc)
            rig.dataplane.to_twin(name, bytes(Ether(src=ITS_MAC, dst=frame.src) / reply))
        elif TCP in frame and frame[TCP].dport == 9:
            ports.append(frame[TCP].sport)
            rig.dataplane.queues[len(set(ports)) // 4 % 2]["wakeups"] += 1

    ports = []
    rig.config_file.write_text(CONFIG + "dataplane: {workers: 2}\n")
    rig.start()
    add_neighbour(rig)
    assert (selftest()["frames"][0], ports) == ("warning", [])
    rig.dataplane.on_frame = play_neighbour
    found = selftest()
    assert (found["frames"][0], found["wake-ups"][0]) == ("ok", "ok")
    assert 4 <= len(ports) < 16
    ports.clear()
    assert (selftest()["wake-ups"][0], ports) == ("ok", [])


def test_a_bond_is_polled_and_each_port_shows_its_own_frames(rig, selftest):
    add_nic(rig.directory / "sys", "0000:00:0c.0", "vfio-pci")
    rig.config_file.write_text(CONFIG.replace('"0000:00:09.0"', '["00:09.0", "00:0c.0"]\n    bond: lacp'))
    rig.start()  # This restarts the dataplane, with buffers for the second port.
    rig.dataplane.nic = {"counters": {"rx_good_packets": 7, "tx_good_packets": 5}}
    rig.dataplane.links["eth0"]["polled"] = "bond"
    rig.emit("link_changed", link="eth0")
    eventually(lambda: rig.json("links")[0]["polled"])
    found = selftest("0000:00:0c.0")
    assert found["bond"] == ("ok", "it has received 7 frames, and sent 5")
    assert "a bond has no interrupts" in found["wake-ups"][1]
