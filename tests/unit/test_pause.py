"""Tests the setting `pause`, and what `doctor` makes of a NIC's counters."""

import os

import pytest

from appliance.config.reader import read_config
from appliance.config.syntax.document import InvalidConfig
from tests.support.daemon.rig import CONFIG
from tests.support.system import add_nic, ip, sh, write_files


def with_pause(pause, more=""):
    return CONFIG.replace("infiniband:", f"    pause: {pause}\n{more}infiniband:")


def warnings(rig):
    found = rig.json("doctor")["findings"]
    return [(each["cause"], each["text"]) for each in found if (each["subject"], each["level"]) == ("eth0", "warning")]


@pytest.mark.parametrize(("text", "pause"), [("on", "on"), ("true", "on"), ("false", "off"), ("RX", "rx")])
def test_the_spellings(text, pause):
    assert read_config(with_pause(text), "test").links[0].pause == pause


@pytest.mark.parametrize(
    ("pause", "other", "words"),
    [("both", "on", "not a setting of pause"), ("on", "auto", 'with "pause: on"'), ("on", "of", "not a setting")],
)
def test_a_mistake_is_named_once(pause, other, words):
    with pytest.raises(InvalidConfig, match=words) as refusal:
        read_config(with_pause(pause, f'  eth1: {{port: "00:09.0", vlan: 7, pause: {other}}}\n'), "test")
    assert len(refusal.value.mistakes) == 1


def test_it_is_sent_only_when_it_changes_and_never_reopens_the_port(rig):
    rig.start()
    for config in with_pause("off"), with_pause("off") + "mss: off\n":
        assert rig.apply(config).exit_code == 0
    assert (rig.json("links")[0]["pause"], "Pause" in rig.run("links").stdout) == ("off", True)
    rig.stop()
    rig.start()
    assert rig.apply(CONFIG).exit_code == 0
    assert [each["pause"] for _, each in rig.calls("SetPause")] == ["off", "auto"]
    assert not rig.calls("RemoveLink")


def test_a_nic_that_refuses_it_goes_on_with_a_warning(rig):
    rig.dataplane.pause_error = "Operation not supported"
    rig.start()
    assert rig.apply(with_pause("on")).exit_code == 0
    refusal = 'its NIC refuses "pause: on" (Operation not supported)'
    assert (rig.json("status")["health"], warnings(rig)) == ("ok", [("pause", refusal)])
    assert rig.json("status")["warnings"] == [f'eth0: {refusal}; remove "pause:"']
    assert rig.apply(CONFIG).exit_code == 0
    assert rig.json("status")["warnings"] == []


def test_doctor_warns_of_another_setting_and_of_counts_that_are_a_share_of_the_traffic(rig):
    rig.config_file.write_text(with_pause("on"))
    rig.start()
    traffic = {"rx_good_packets": 10**6, "tx_good_packets": 10**6}
    for pause, counters, cause, words in (
        ("on", {"rx_xoff_packets": 900, "tx_xoff_packets": 900, "rx_missed_errors": 900}, None, ""),
        ("rx", {}, "pause", 'has "pause: rx", not "on"'),
        ("on", {"rx_xoff_packets": 1100}, "pause", "told to pause 1100 times"),
        ("on", {"tx_pause_frames": 1100}, "pause", "told the switch to pause 1100 times"),
        ("on", {"rx_missed_errors": 1100}, "discards", "discarded 1100 frames"),
        ("on", {"rx_crc_errors": 11}, "port_errors", "11 frames with a wrong CRC"),
    ):
        rig.dataplane.nic = {"pause": pause, "counters": traffic | counters}
        assert [(found, words in text) for found, text in warnings(rig)] == ([(cause, True)] if cause else [])


def test_a_mellanox_cards_counters_come_from_its_kernel_driver(rig, tmp_path, monkeypatch):
    statistics = "NIC statistics:\n     tx_packets_phy: 5000\n     rx_pause_ctrl_phy: 70"
    write_files(tmp_path, {"bin/ethtool": f'#!/bin/sh\n[ "$2" = mute0000000c0p1 ] && echo "{statistics}"'})
    (tmp_path / "bin/ethtool").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}/bin:{os.environ['PATH']}")
    sh("ip link add card type veth peer name far")
    device = add_nic(tmp_path / "sys", "0000:00:0c.0", "mlx5_core", [("card", "52:54:00:00:00:0c")])
    write_files(device / "net/card", {"ifindex": ip("link show card")[0]["ifindex"]})
    rig.config_file.write_text(CONFIG.replace("00:09.0", "00:0c.0"))
    rig.start()
    assert [(cause, "told to pause 70 times" in text) for cause, text in warnings(rig)] == [("pause", True)]
