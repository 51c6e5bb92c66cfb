"""Tests how `setup` makes a first config from questions or from options."""

import re
from dataclasses import replace
from ipaddress import ip_address, ip_interface

import click
import pytest

from appliance.config.reader import read_config
from appliance.config.scalars import Mss, PciPort
from appliance.fabric.port import PortState
from appliance.features.management.config import MANAGEMENT, ManagementConfig
from appliance.features.metrics.config import METRICS
from appliance.features.netfilter.config.nat import NAT
from tests.support.daemon.fabric import PORT
from tests.support.daemon.terminal import Terminal

OPTIONS = "setup --ethernet 00:09.0 --pkey 0x7fff --ethernet-address 192.0.2.1/24"


@pytest.fixture
def new(rig):
    rig.config_file.unlink()
    rig.start(healthy=False)
    return rig


def test_questions_lead_to_a_running_gateway(new):
    new.answer_for("eth0", "192.0.2.254")
    with Terminal(new.directory, "applianctl setup") as terminal:
        terminal.expect("Ethernet port [0000:00:09.0]: ", "00:0c.0\n")
        terminal.expect("this machine has no 0000:00:0c.0")
        terminal.expect("Ethernet port [0000:00:09.0]: ", "\n")
        terminal.expect("[9000]: ", "9k\n")
        terminal.expect("like 192.0.2.1/24: ", "192.0.2.1\n")
        terminal.expect("has no prefix length")
        terminal.expect("like 192.0.2.1/24: ", "192.0.2.1/24, 2001:db8:e::1/64\n")
        terminal.expect("InfiniBand port [mlx5_0/1]: ", "\n")
        terminal.expect("0xffff  full            2044")
        terminal.expect("Partition [0xffff]: ", "\n")
        terminal.expect("in 192.0.2.0/24 too? [y/N]: ", "\n")
        terminal.expect("on InfiniBand: ", "198.51.100.1/24\n")
        terminal.expect("Default router [none]: ", "192.0.2.254\n")
        terminal.expect("Translate? [y/N]: ", "y\n")
        terminal.expect("Run it now? [Y/n]: ", "\n")
        assert terminal.finish() == 0
    assert max(map(len, click.unstyle(terminal.output).splitlines())) <= 80
    new.wait_until_healthy()
    text = new.config_file.read_text()
    assert (read_config(text, "").mss, new.dataplane.routes["0.0.0.0/0"]["via"]) == (Mss.TRANSLATE, "192.0.2.254")
    assert "# datagrams carry 2044 bytes here" in text
    uncommented = read_config(re.sub("^# (peers|  -|metrics|nat)", r"\1", text, flags=re.MULTILINE), "")
    assert (len(uncommented.rules), len(NAT.of(uncommented)), METRICS.of(uncommented).port) == (1, 1, 9470)


def test_options_print_write_or_apply_it(new):
    printed = new.run(f"{OPTIONS} --bridge").stdout
    assert read_config(printed, "").bridges[0].links == ("eth0", "ib0")
    new.run(f"{OPTIONS} --bridge -o {new.directory}/made.yaml")
    assert (new.directory / "made.yaml").read_text() == printed
    assert "exists already" in new.run(f"{OPTIONS} --bridge -o {new.directory}/made.yaml").stderr
    assert not new.config_file.exists()
    assert new.json(f"{OPTIONS} --infiniband-address 198.51.100.1/24 --apply")["changed"] is True
    new.wait_until_healthy()
    ports = [nic["port"] for nic in new.json(f"{OPTIONS} --bridge")["found"]["ethernet"]]
    assert ports == ["0000:00:09.0", "0000:00:0a.0", "0000:00:0b.0"]


def test_the_management_port_is_asked_for_too(new):
    fixed = "--management-address 203.0.113.2/24 --management-router 203.0.113.1"
    for options, wanted in {
        "--bridge --management in-band": ManagementConfig(in_band=("br0",)),
        "--bridge --management ens10": ManagementConfig(PciPort("0000:00:0a.0")),
        f"--bridge --management ens10 {fixed}": ManagementConfig(
            PciPort("0000:00:0a.0"), (ip_interface("203.0.113.2/24"),), (ip_address("203.0.113.1"),)
        ),
    }.items():
        assert MANAGEMENT.of(read_config(new.run(f"{OPTIONS} {options}").stdout, "")) == wanted
    assert "is the Ethernet link's port" in new.run(f"{OPTIONS} --bridge --management 00:09.0").stderr


def test_a_script_is_told_what_is_open_or_wrong(new):
    for command, words in {
        "setup": "setup needs --ethernet\n",
        OPTIONS: "setup needs --infiniband-address",
        f"{OPTIONS} --infiniband-address 192.0.2.2/24": "or a bridge",
        f"{OPTIONS} --bridge --infiniband mlx4_0": "use mlx5_0/1",
        f"{OPTIONS} --bridge --router 203.0.113.1": "not another host in 192.0.2.0/24",
    }.items():
        done = new.run(command)
        assert (done.exit_code, words in done.stderr) == (1, True), done.stderr


def test_a_port_without_a_subnet_manager_can_be_set_up_all_the_same(new):
    new.ports[:] = [replace(PORT, state=PortState.INIT)]
    done = new.run(f"{OPTIONS} --bridge")
    assert (done.exit_code, "is not active: no subnet manager" in done.stderr) == (0, True)


def test_a_subnet_manager_is_offered_where_none_answers(new):
    new.ports[:] = [replace(PORT, state=PortState.INIT)]
    with Terminal(new.directory, f"applianctl {OPTIONS} --bridge --ethernet-mtu 1500 --router none") as terminal:
        terminal.expect("InfiniBand port [mlx5_0/1]: ", "\n")
        terminal.expect("no other? [Y/n]: ", "\n")
        terminal.expect("[2048]: ", "4k\n")
        terminal.expect("subnet_manager: {mtu: 4096}")
        terminal.expect("Run it now? [Y/n]: ", "n\n")
        assert terminal.finish() == 0
    assert "datagrams carry 4092" in terminal.output
