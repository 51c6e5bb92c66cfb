"""Tests the example play with the real ansible-playbook. Both hosts of the inventory lead to the same daemon."""

import re
import shutil
import subprocess
from itertools import groupby

from tests.support.daemon.rig import CONFIG
from tests.support.daemon.terminal import ROOT, install
from tests.support.system import eventually

WANTED = CONFIG.replace("9000", "1500")


def play(rig, *options):
    """Returns whether the play succeeded, how many changes it counted, and the hosts in the order of its visits."""
    directory, hosts = rig.directory, []
    (visits := directory / "visits").write_text("")
    for name in ("gw1", "gw2"):
        (shell := directory / f"sh-{name}").write_text(f'#!/bin/sh\necho {name} >>{visits}\nexec sh "$@"\n')
        shell.chmod(0o755)
        hosts.append(f"{name} ansible_connection=local ansible_shell_executable={shell} ansible_pipelining=true\n")
    (directory / "inventory").write_text("".join(hosts))
    variables = f"gateway_health_retries=0 ansible_remote_tmp={directory}/remote"
    file = shutil.copy(ROOT / "configs/ansible/apply.yml", directory)
    done = subprocess.run(
        ["ansible-playbook", "-i", directory / "inventory", "-e", variables, *options, file],
        env=install(directory) | {"HOME": str(directory), "ANSIBLE_HOME": str(directory)},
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


def test_it_takes_one_gateway_after_the_other_and_confirms(rig):
    rig.start()
    (rig.directory / "group.yaml").write_text(WANTED)
    assert (play(rig, "--check", "--limit=gw1"), rig.config_file.read_text()) == ((True, 1, ["gw1"]), CONFIG)
    assert play(rig) == (True, 1, ["gw1", "gw2"]), "the second finds nothing left to change"
    assert (rig.config_file.read_text(), rig.json("status")["unconfirmed"]) == (WANTED, None)


def test_it_stops_at_a_gateway_that_is_not_healthy_even_if_that_has_not_changed(rig):
    rig.start()
    rig.ports = []
    rig.emit("port_changed", device="mlx5_0", port=1, reason="port_error")
    eventually(lambda: rig.json("status")["health"] == "degraded")
    (rig.directory / "group.yaml").write_text(CONFIG)
    assert play(rig) == (False, 0, ["gw1"])

    (rig.directory / "gw1.yaml").write_text(WANTED)
    assert play(rig) == (False, 1, ["gw1"])
    assert rig.json("status")["unconfirmed"], "so it will be undone"


def test_it_shows_a_refusal_and_never_the_key(rig):
    rig.start()
    group = "redundancy: {id: 51, addresses: 192.0.2.9, key: a-secret-of-the-test}\n"
    (rig.directory / "group.yaml").write_text(CONFIG + group)
    assert play(rig, "--check", "--limit=gw1", "-vvv")[0]
    assert ("id: 51" in rig.said, "a-secret" in rig.said) == (True, False)
    (rig.directory / "group.yaml").write_text(CONFIG + group.replace("51", "256"))
    assert not play(rig)[0]
    assert ("not a valid VRRP ID" in rig.said, "a-secret" in rig.said) == (True, False)
