"""Tests that sessions under NAT and the firewall survive a failover, and that only a partner can add one."""

import re
import shlex

import pytest

from appliance.core.locations import SESSIONS_INTERFACE, SESSIONS_PORT
from appliance.features.redundancy.config.sessions import TUNNEL_PORT
from tests.lab.gateway import Gateway
from tests.lab.hardware import Hardware
from tests.lab.paths import PAIR_CONFIGS
from tests.lab.topology import DATAGRAM, ETHERNET
from tests.lab.waiting import wait_until
from tests.support.lab import sessions
from tests.support.lab.sessions import share_sessions, state, transferring, wait_until_carried_by, wait_until_in_step

pytestmark = pytest.mark.slow
offloaded_or_not = pytest.mark.parametrize("is_offloaded", [True, False], ids=["offloaded", "in_linux"])


@pytest.fixture(scope="module")
def booted(lab):
    lab.hardware = Hardware()
    lab.up(PAIR_CONFIGS[0], config2=PAIR_CONFIGS[1])
    return Gateway(lab), Gateway(lab, lab.gateway2)


@pytest.fixture
def gateways(booted, lab):
    yield booted
    if not lab.gateway.qemu.pid:
        lab.boot()
    lab.ethernet_cable(True)
    booted[0].guest.attempt("systemctl start applianced; applianctl undrain")


@offloaded_or_not
def test_a_transfer_survives_a_drain_and_failing_back(gateways, hosts, record, is_offloaded):
    sessions.assert_transfers_survive_a_drain(*gateways, hosts, record, is_offloaded)


def has_flow(gateway, port):
    return any(each["source_port"] == port for each in gateway.ask("ListFlows"))


def add_flow(gateway, port):
    ends = f"-s {DATAGRAM.ipv4} -d {ETHERNET.ipv4} --sport {port} --dport 9"
    gateway.guest.run(f"conntrack -I -p udp {ends} --timeout 600 --mark 0x10000000")


def connecting(place, user=0):
    """Returns a command that prints whether that user can open a TCP connection to the address and port."""
    program = (
        "import os, socket\n"
        f"os.setuid({user})\n"
        "try:\n"
        f"    socket.create_connection({place}, 2)\n"
        "except ConnectionResetError:\n"
        "    print('open')\n"
        "except OSError:\n"
        "    print('closed')\n"
        "else:\n"
        "    print('open')"
    )
    return f"python3 -c {shlex.quote(program)}"


def test_only_a_partner_with_the_key_can_add_a_session(gateways, hosts):
    first, second = gateways
    share_sessions(first, second, is_offloaded=False)
    refused = second.counted("host_firewall")
    assert "closed" in hosts.run(ETHERNET, connecting(("192.0.2.3", SESSIONS_PORT)))
    assert second.counted("host_firewall") > refused
    relay = second.guest.run(f"ss -Hltn sport = {SESSIONS_PORT}")
    [address] = re.findall(r"\[(fe80:[^]]*)\]", relay)
    place = f"{address}%{SESSIONS_INTERFACE}", SESSIONS_PORT
    assert [second.guest.run(connecting(place, user)).strip() for user in (65534, 0)] == ["closed", "open"]

    add_flow(second, 1003)  # The master does not have this one.
    second.apply(second.saved_config().replace(sessions.KEY, "another-key-0123456789"))
    for gateway in gateways:
        gateway.wait_for_complaint('which has another "key"')
    wait_until(lambda: second.status()["health"] == "standby", "the relay to run with the other key")
    add_flow(first, 1004)
    assert "draining would end sessions" in first.guest.attempt("applianctl drain").stderr
    assert not has_flow(second, 1004)
    share_sessions(first, second, is_offloaded=False)
    assert [has_flow(second, port) for port in (1003, 1004)] == [False, True]

    shown = first.guest.run(
        "applianctl support-bundle /run/bundle.tar.gz >/dev/null && tar -xOf /run/bundle.tar.gz && rm /run/bundle.*;"
        "ps -ef; setpriv --reuid=65534 --regid=appliance --clear-groups applianctl config diff 1 || true"
    )
    assert (sessions.KEY in shown, "key: ***" in shown) == (False, True)
    files = f"grep -rl {sessions.KEY} /run/appliance /etc/appliance/; echo /run/appliance/appliance-sessions.json"
    assert {*first.guest.run(f"stat -c %a $({files})").split()} == {"600"}


def test_sessions_are_carried_over_either_link_and_without_applianced(gateways):
    first, second = gateways
    share_sessions(first, second, is_offloaded=False)
    link = "eth0" if "192.0.2.3" in first.guest.run("wg show wg-sessions endpoints") else "ib0"
    first.guest.run("systemctl stop applianced")
    # This cuts only the tunnel's present way, so that the master stays where it is.
    rules = f"chain c {{ type filter hook input priority 0; iifname {link} udp dport {TUNNEL_PORT} drop; }};"
    for gateway in gateways:
        gateway.guest.run(f"nft 'table inet cut {{ {rules} }}'")
    try:
        add_flow(first, 1005)
        wait_until(lambda: has_flow(second, 1005), "the flow to arrive by the other link")
    finally:
        for gateway in gateways:
            gateway.guest.run("nft delete table inet cut")


@offloaded_or_not
def test_a_transfer_survives_a_killed_master_and_its_return(gateways, lab, hosts, record, is_offloaded):
    first, second = gateways
    share_sessions(first, second, is_offloaded)
    with transferring(hosts, record, gap=0.9):
        wait_until_carried_by(first, is_offloaded)
        lab.crash()
        wait_until(lambda: state(second)[0] == "master", "the backup to take over")
        wait_until_carried_by(second, is_offloaded)
        lab.boot()
        wait_until_in_step(first, second)
        wait_until_carried_by(first, is_offloaded)
