"""Goes through the lab's faults. Health, the exit status, the metrics and the alerts must all turn, and turn back."""

import time

import pytest

from tests.lab.topology import CONNECTED, DATAGRAM, ENHANCED, ETHERNET, GATEWAY_ETHERNET, GATEWAY_INFINIBAND
from tests.lab.waiting import wait_until
from tests.support.alerts import assert_alerts

slow = pytest.mark.slow

METRICS = f"metrics: {{address: {GATEWAY_ETHERNET.ipv4}, node_port: off}}\n"
SCRAPE = (
    f"""bash -c 'exec 3<>/dev/tcp/{GATEWAY_ETHERNET.ipv4}/9470; printf "GET / HTTP/1.0\\r\\n\\r\\n" >&3; cat <&3'"""
)
ROUTER = "192.0.2.254"
LINK_DOWN = "LinkDown", "Degraded"


class Monitor:
    def __init__(self, gateway, hosts, record):
        self._gateway, self._hosts, self._record = gateway, hosts, record

    def begin(self, more=""):
        self._gateway.apply(self._gateway.first_config + METRICS + more)
        self._gateway.wait_until_healthy()
        self._hosts.wait_until_reachable()
        for host in ETHERNET, DATAGRAM, ENHANCED:
            self._gateway.wait_for_witness(host)

    def turns(self, health, *alerts, saying=""):
        def is_so():
            status = self._gateway.status()
            return status["health"] == health and saying in "\n".join(status["problems"] + status["warnings"])

        began = time.monotonic()
        wait_until(is_so, f"health to be {health}, saying {saying!r}")
        self._record.note(f"{health} after {time.monotonic() - began:.1f} s {saying}")
        assert self._gateway.guest.attempt("applianctl status").status == (health != "ok")
        page = self._gateway.guest.run(SCRAPE)
        assert_alerts(page, health if "appliance_health" in page else None, *alerts)

    def recovers(self):
        self.turns("ok")
        self._hosts.wait_until_reachable()


@pytest.fixture
def monitor(manager, gateway, hosts, record):
    return Monitor(gateway, hosts, record)


def address(hosts, host, verb, *addresses):
    for each in addresses:
        hosts.run(host, f"ip address {verb} {each} dev {host.interface}")


def test_a_frozen_port_a_dead_router_and_a_taken_address(monitor, lab, gateway, hosts):
    address(hosts, ETHERNET, "add", ROUTER)
    try:
        monitor.begin(f"routes: [{{to: default, via: {ROUTER}}}]\n")
        lab.link("freeze", GATEWAY_INFINIBAND.port)
        monitor.turns("degraded", *LINK_DOWN, saying="ib0: port lab0/1 is up, but nothing answers there")
        assert gateway.ask("Doctor", since="1")["causes"] == ["link_silent"]
        lab.link("thaw", GATEWAY_INFINIBAND.port)

        address(hosts, ETHERNET, "delete", f"{ROUTER}/32")
        address(hosts, DATAGRAM, "add", GATEWAY_INFINIBAND.ipv4)
        gateway.wait_for_complaint(f'has {GATEWAY_INFINIBAND.ipv4}: {DATAGRAM.guid} "lab adapter {DATAGRAM.port}"')
        monitor.turns("degraded", "RouterDead", "AddressTaken", "Degraded", saying=f"router; check {ROUTER} on eth0")
        address(hosts, DATAGRAM, "delete", f"{GATEWAY_INFINIBAND.ipv4}/32")
        address(hosts, ETHERNET, "add", ROUTER)
        monitor.recovers()
    finally:
        for host, taken in (ETHERNET, ROUTER), (DATAGRAM, GATEWAY_INFINIBAND.ipv4):
            hosts.guest.attempt(f"ip -n {host} address delete {taken}/32 dev {host.interface}")


@slow
@pytest.mark.parametrize("version", [4, 6])
@pytest.mark.parametrize(
    ("host", "ours", "name"),
    [(ETHERNET, GATEWAY_ETHERNET, "02:00:00:00:00:05"), (CONNECTED, GATEWAY_INFINIBAND, CONNECTED.guid)],
    ids=["ethernet", "infiniband"],
)
def test_a_host_takes_our_address(monitor, hosts, host, ours, name, version):
    taken = f"{ours.ipv4}/32" if version == 4 else f"{ours.ipv6}/128 nodad"
    monitor.begin()
    address(hosts, host, "add", taken)
    try:
        monitor.turns(
            "degraded", "AddressTaken", "Degraded", saying=f"another host has {ours.address(version)}: {name}"
        )
    finally:
        address(hosts, host, "delete", taken.removesuffix(" nodad"))
    monitor.recovers()


@slow
def test_each_fault_of_the_cables(monitor, lab, hosts):
    port = GATEWAY_INFINIBAND.port
    monitor.begin()
    for fault, cure, saying in (
        (("down", port), ("up", port), "port lab0/1 is down"),
        (("mtu", port, 1), ("mtu", port, 5), "but lab0/1 only 256"),
    ):
        lab.link(*fault)
        try:
            monitor.turns("degraded", *LINK_DOWN, saying=saying)
        finally:
            lab.link(*cure)
        monitor.recovers()

    lab.link("direct", port, 6)
    monitor.turns("degraded", *LINK_DOWN, saying="ib0: ")
    for each in port, 6:
        lab.link("up", each)
    monitor.recovers()

    lab.ethernet_cable(False)
    monitor.turns("degraded", *LINK_DOWN, saying="eth0: no carrier")
    lab.link("freeze", port)
    monitor.turns("down", "LinkDown", saying="nothing answers there")
    lab.ethernet_cable(True)
    lab.link("thaw", port)
    monitor.recovers()


@slow
def test_a_switch_that_passes_only_management_packets(monitor, lab):
    monitor.begin()
    lab.link("drop", GATEWAY_INFINIBAND.port, 10**6)
    try:
        monitor.turns("degraded", "Degraded", saying="the subnet manager answers on lab0/1, but")
    finally:
        lab.link("drop", GATEWAY_INFINIBAND.port, 0)
    monitor.recovers()


@slow
def test_a_partition_that_is_taken_away(monitor, manager):
    others = ", ".join(f"{host.guid}=full" for host in (CONNECTED, DATAGRAM, ENHANCED))
    monitor.begin()
    manager.set_partitions(f"Default=0x7fff, ipoib : {others}, SELF=full")
    manager.sweep()
    monitor.turns("ok", saying="we are a limited member")
    manager.set_partitions("Default=0x7fff : ALL=full")
    manager.restart()
    monitor.turns("degraded", *LINK_DOWN, saying="has no broadcast group")
    manager.set_partitions("Default=0x7fff, ipoib : ALL=full")
    manager.restart()
    monitor.recovers()


@slow
def test_faults_that_stop_no_traffic_are_no_problem(monitor, lab, gateway, hosts, manager):
    monitor.begin()
    before = gateway.counted("ports_silent")
    lab.link("strict", 2)
    lab.link("refuse", DATAGRAM.port)
    lab.link("freeze", CONNECTED.port)
    manager.stop()
    monitor.turns("ok", saying="does not answer")
    manager.start()
    for host in CONNECTED, DATAGRAM, ENHANCED:  # Every host is switched off, and then the manager.
        lab.link("down", host.port)
    wait_until(lambda: "0x02" not in gateway.guest.run("cat /run/appliance/witnesses.json"), "the hosts to be gone")
    manager.stop()
    monitor.turns("ok", saying="does not answer")
    assert gateway.counted("ports_silent") == before


@slow
def test_with_our_own_manager_a_frozen_port_is_dead_but_hosts_that_are_off_do_not_count(monitor, lab, gateway, manager):
    manager.stop()
    gateway.apply(gateway.first_config + "subnet_manager: {mtu: 2048}\n")
    wait_until(lambda: "master" in str(gateway.status()["subnet_manager"]), "our manager to take over", timeout=240)
    monitor.begin("subnet_manager: {mtu: 2048}\n")
    lab.link("freeze", GATEWAY_INFINIBAND.port)
    monitor.turns("degraded", *LINK_DOWN, saying="nothing answers there")
    lab.link("thaw", GATEWAY_INFINIBAND.port)
    monitor.recovers()
    for host in CONNECTED, DATAGRAM, ENHANCED:
        lab.link("down", host.port)
    wait_until(lambda: "0x02" not in gateway.guest.run("cat /run/appliance/witnesses.json"), "the hosts to be gone")
    monitor.turns("ok")


@slow
def test_a_failed_adapter_is_reported_until_it_is_open_again(monitor, gateway):
    monitor.begin()
    known = gateway.ask("ListEvents")[-1]["id"]
    gateway.guest.run("echo 1 >/sys/module/labib/parameters/fail")
    wait_until(lambda: "link down" in [each["event"] for each in gateway.ask("ListEvents", after=known)], "the event")
    monitor.recovers()


@slow
@pytest.mark.parametrize(
    ("unit", "more", "health", "alerts", "saying"),
    [
        ("appliance-dataplane", "", "down", ("ServiceDown", "LinkDown"), "dataplane"),
        ("applianced", "", "down", ("ServiceDown",), "applianced"),
        ("appliance-lldpd", "lldp: on\n", "degraded", ("Degraded",), "lldpd is not running"),
    ],
    ids=["dataplane", "applianced", "lldpd"],
)
def test_a_service_that_has_died(monitor, gateway, unit, more, health, alerts, saying):
    monitor.begin(more)
    gateway.guest.run(f"systemctl stop {unit}")
    try:
        monitor.turns(health, *alerts, saying=saying)
    finally:
        gateway.guest.run(f"systemctl start {unit}")
    monitor.recovers()


def test_what_is_removed_by_hand_comes_back(gateway, hosts):
    before = gateway.counted("settings_restored")
    gateway.guest.run("ip rule flush; sysctl net.ipv4.conf.ib0.arp_ignore=0; ip -4 address flush dev eth0")
    wait_until(lambda: gateway.counted("settings_restored") > before, "the event")
    gateway.wait_until_healthy()
    hosts.wait_until_reachable()
    wait_until(lambda: gateway.guest.run("sysctl -n net.ipv4.conf.ib0.arp_ignore") == "1\n", "the sysctl")
    wait_until(lambda: "lookup main" in gateway.guest.run("ip rule"), "the rule")
