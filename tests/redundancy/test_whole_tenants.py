"""Tests two tenants with the same subnet on a pair of gateways, with stock hosts and their DHCP client."""

import pytest

from tests.lab.gateway import Gateway
from tests.lab.hardware import Hardware
from tests.lab.topology import DATAGRAM, ENHANCED, ETHERNET, Node
from tests.lab.waiting import wait_until
from tests.support.lab.gaps import allowed
from tests.support.lab.sessions import KEY, state, transfers_on, wait_until_in_step

pytestmark = pytest.mark.slow

LEASED = "10.0.0.100"
RED, BLUE = (Node(name, interface, LEASED, "") for name, interface in (("red", "ib8"), ("blue", "ib9")))
PARENTS, PKEYS = {RED: DATAGRAM, BLUE: ENHANCED}, {RED: 0x8010, BLUE: 0x8020}
POOLS = {RED: "192.0.2.21", BLUE: "192.0.2.22"}
PARTITIONS = """Default=0x7fff, ipoib : ALL=full;
red=0x0010, ipoib : ALL=full;
blue=0x0020, ipoib : ALL=full;
"""


def config(own, priority):
    """The firewall resets a connection whose start the gateway has not seen, so no transfer survives by luck."""
    leases = {each: f'{{leases: [{{match: "{host.guid}", address: {LEASED}}}]}}' for each, host in PARENTS.items()}
    return f"""version: 1
ethernet:
  eth0: {{port: "0000:00:09.0", mtu: 9000, addresses: [192.0.2.{own}/24]}}
infiniband:
  ib0: {{addresses: [198.51.100.{own}/24]}}
  red-ib: {{pkey: 0x0010, vrf: red, addresses: [10.0.0.{own}/24], rate: 1G}}
  blue-ib: {{pkey: 0x0020, vrf: blue, addresses: [10.0.0.{own}/24]}}
dhcp:
  red-ib: {leases[RED]}
  blue-ib: {leases[BLUE]}
nat:
  - {{vrf: red, from: 10.0.0.0/24, out: eth0, pool: {POOLS[RED]}, forward: [{{port: 2222, to: {LEASED}}}]}}
  - {{vrf: blue, from: 10.0.0.0/24, out: eth0, pool: {POOLS[BLUE]}}}
firewall:
  rules:
    - {{name: no-ping, vrf: blue, action: reject, protocol: icmp, log: on}}
  outbound_only: [red-ib, blue-ib]
redundancy:
  id: 51
  priority: {priority}
  addresses: [192.0.2.1, 198.51.100.1, 10.0.0.1%red, 10.0.0.1%blue]
  key: {KEY}
  failback: 3
flows: {{offload_above: 1}}
"""


@pytest.fixture(scope="module")
def gateways(lab, hosts, tmp_path_factory):
    files = [tmp_path_factory.mktemp("tenants") / name for name in ("first.yaml", "partitions.conf", "second.yaml")]
    for file, text in zip(files, (config(2, 200), PARTITIONS, config(3, 100)), strict=True):
        file.write_text(text)
    lab.hardware = Hardware()
    lab.up(files[0], files[1], config2=files[2])
    first, second = Gateway(lab), Gateway(lab, lab.gateway2)
    wait_until_in_step(first, second)
    for host, parent in PARENTS.items():
        hosts.guest.run(f"""set -e
            ip netns add {host}
            ip -n {parent} link add name {host.interface} link {parent.interface} type ipoib pkey {PKEYS[host]:#x}
            ip -n {parent} link set {host.interface} netns {host}
            ip -n {host} link set {host.interface} up
            /opt/dhcp-client start {host} mac""")
    for host in PARENTS:
        wait_until(lambda host=host: "via 10.0.0.1 " in hosts.run(host, "ip route show default"), "a lease")
    return first, second


def test_each_tenant_has_its_own_lease_pool_and_rules_and_reaches_no_other(gateways, hosts):
    first, _ = gateways
    leases = {(each["vrf"], each["address"], each["guid"]) for one in gateways for each in one.ctl("leases")}
    assert leases == {(host.name, LEASED, parent.guid) for host, parent in PARENTS.items()}
    for host in PARENTS:
        assert hosts.tcp(host, ETHERNET)["mss_at_destination"] == 2004
        assert {each["nat_source"] for each in first.ctl(f"flows {ETHERNET.ipv4} --vrf {host}")} == {POOLS[host]}

    assert hosts.ping(RED, ETHERNET.ipv4).status == 0
    assert "Packet filtered" in hosts.ping(BLUE, ETHERNET.ipv4).stdout
    assert first.ctl("rules") == [{"name": "no-ping", "vrf": "blue", "action": "reject", "hits": 1}]
    wait_until(lambda: "no-ping in VRF blue" in first.guest.run("journalctl -t appliance-firewall"), "the log")

    def calls_red(host):
        """Nothing listens there, so a refusal shows that the SYN has reached red's host."""
        command = f"ip netns exec {host} socat /dev/null TCP:{POOLS[RED]}:2222,connect-timeout=5"
        return "refused" in hosts.guest.attempt(command).stderr

    assert (calls_red(ETHERNET), calls_red(BLUE)) == (True, False)
    for address in POOLS[BLUE], DATAGRAM.ipv4:
        assert hosts.ping(RED, address, patience=3).status
    assert [hosts.pings_received(host) for host in (BLUE, DATAGRAM)] == [0, 0]
    assert first.status()["problems"] == []


def test_both_tenants_transfers_survive_a_killed_master_and_its_return(gateways, lab, hosts, record):
    def wait_until_carried_by(gateway):
        def sent():
            return {each["nat_source"]: each["sent"]["offloaded_bytes"] for each in transfers_on(gateway)}

        before = sent()
        wait_until(lambda: all(sent().get(x, 0) > before.get(x, 0) + 20_000 for x in POOLS.values()), "the transfers")

    first, second = gateways
    ways = [(host.name, ETHERNET.name, ETHERNET.ipv4) for host in PARENTS]
    with hosts.stream(lambda flag: hosts.call("streams", ways=ways, flag=flag)) as report:
        wait_until_carried_by(first)
        lab.crash()
        wait_until(lambda: state(second)[0] == "master", "the backup to take over")
        wait_until_carried_by(second)
        lab.boot()
        wait_until_in_step(first, second)
        wait_until_carried_by(first)
    for way, figures in report.result().items():
        record.note(f"{way} {figures}")
        assert (figures["intact"], figures["duplicates"]) == (True, 0), way
        assert figures["gap"] <= allowed(0.9), way
