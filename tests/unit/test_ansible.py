"""Tests the Ansible collection with the real ansible-playbook. Both hosts of the inventory lead to the same daemon."""

import json
import re
import subprocess
from itertools import groupby

import pytest

from appliance import VERSION
from tests.support.daemon.rig import CONFIG
from tests.support.daemon.terminal import ROOT, install
from tests.support.system import eventually, sh

WANTED = CONFIG.replace("9000", "1500")
APPLY = "appliance.gateway.apply"
TASKS = """
- hosts: gw1
  gather_facts: false
  vars: {ansible_python_interpreter: /usr/bin/python3}
  tasks:
    - appliance.gateway.mtu: {targets: [198.51.100.11, 192.0.2.128/25], mtu: 1400}
    - appliance.gateway.mode: {targets: [198.51.100.11], mode: datagram}
    - appliance.gateway.facts: {include: [peers]}
    - ansible.builtin.debug: {msg: "{{ ansible_facts.gateway.health }} at {{ ansible_facts.gateway.peer_list[0].mtu }}"}
"""


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """Installs the collection as the manual says."""
    home = tmp_path_factory.mktemp("ansible")
    sh(f"HOME={home} ansible-galaxy collection install {ROOT}/ansible-collection </dev/null")
    return home


@pytest.fixture
def play(rig, home):
    def run(*options):
        """Returns whether the play succeeded, how many changes it counted, and the hosts in the order of its visits."""
        directory, hosts = rig.directory, []
        (visits := directory / "visits").write_text("")
        for name in ("gw1", "gw2"):
            (shell := directory / f"sh-{name}").write_text(f'#!/bin/sh\necho {name} >>{visits}\nexec sh "$@"\n')
            shell.chmod(0o755)
            hosts.append(f"{name} ansible_connection=local ansible_shell_executable={shell} ansible_pipelining=true\n")
        (directory / "inventory").write_text("".join(hosts))
        done = subprocess.run(
            ["ansible-playbook", "-i", "inventory", "-e", "gateway_health_retries=0", *options],
            env=install(directory) | {"HOME": str(home), "PWD": str(directory)},
            cwd=directory,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=300,
            check=False,
        )
        rig.said = done.stdout + done.stderr
        print(rig.said)
        changes = sum(map(int, re.findall(r"changed=(\d+)", done.stdout)))
        return done.returncode == 0, changes, [name for name, _ in groupby(visits.read_text().split())]

    rig.start()
    return run


def test_it_takes_one_gateway_after_the_other_and_confirms(rig, play):
    (rig.directory / "group.yaml").write_text(WANTED)
    assert play(APPLY) == (True, 1, ["gw1", "gw2"]), "the second finds nothing left to change"
    assert (rig.config_file.read_text(), rig.json("status")["unconfirmed"]) == (WANTED, None)


def test_it_stops_at_a_gateway_that_is_not_healthy_even_if_that_has_not_changed(rig, play):
    rig.ports = []
    rig.emit("port_changed", device="mlx5_0", port=1, reason="port_error")
    eventually(lambda: rig.json("status")["health"] == "degraded")
    (rig.directory / "group.yaml").write_text(CONFIG)
    assert play(APPLY) == (False, 0, ["gw1"])

    (rig.directory / "gw1.yaml").write_text(WANTED)
    assert play(APPLY) == (False, 1, ["gw1"])
    assert rig.json("status")["unconfirmed"], "so it will be undone"


def test_it_shows_a_diff_or_a_refusal_and_never_the_key(rig, play):
    group = "redundancy: {id: 51, addresses: 192.0.2.9, key: a-secret-of-the-test}\n"
    (rig.directory / "new.yaml").write_text(CONFIG + group)
    assert play(APPLY, "--check", "--diff", "--limit=gw1", "-e", "gateway_config=new.yaml", "-vvv") == (
        True,
        1,
        ["gw1"],
    )
    assert ("+redundancy: {id: 51" in rig.said, "a-secret" in rig.said, rig.config_file.read_text()) == (
        True,
        False,
        CONFIG,
    )
    (rig.directory / "group.yaml").write_text(CONFIG + group.replace("51", "256"))
    assert not play(APPLY)[0]
    assert ("not a valid VRRP ID" in rig.said, "a-secret" in rig.said) == (True, False)


def test_mtu_and_mode_change_once_and_not_in_check_mode(rig, play):
    rig.add_host(11)
    (rig.directory / "tasks.yml").write_text(TASKS)
    assert (play("tasks.yml", "--check", "--diff")[:2], rig.config_file.read_text()) == ((True, 2), CONFIG)
    assert '+  - {match: "192.0.2.128/25", mtu: 1400}' in rig.said
    assert play("tasks.yml")[:2] == (True, 2)
    assert ("ok at 1400" in rig.said, rig.peer(11)["wanted_mode"]) == (True, "datagram")
    assert play("tasks.yml")[:2] == (True, 0)


def test_each_module_has_its_documentation_and_the_collection_our_version(home):
    names = [f"appliance.gateway.{name}" for name in ("config", "confirm", "facts", "mode", "mtu")]
    documents = json.loads(sh(f"HOME={home} ansible-doc --json {' '.join(names)} </dev/null"))
    assert list(documents) == names
    assert set(documents[names[-1]]["doc"]["options"]) == {"targets", "mtu", "vrf", "confirm_within"}
    assert f"version: {VERSION}\n" in (ROOT / "ansible-collection/galaxy.yml").read_text()
