"""Tests twins, routes, the mirror and the firewall against the real kernel, in a namespace of the test's own."""

import asyncio
import os
import socket
import subprocess
import threading
import time
import tracemalloc
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from ipaddress import ip_address, ip_interface, ip_network
from pathlib import Path
from unittest.mock import Mock

import pytest
from pyroute2 import IPRoute
from scapy.layers.inet import ICMP, IP, UDP
from scapy.layers.inet6 import ICMPv6ND_NA, ICMPv6NDOptDstLLAddr, IPv6
from scapy.layers.l2 import ARP, Ether

from appliance.config.model import RouteConfig
from appliance.core import programs
from appliance.core.errors import Refused
from appliance.features.netfilter import base_table
from appliance.linux import announce, route_writing, routes, sysctl, twins
from appliance.linux.kernel import Kernel
from appliance.linux.memberships import Memberships
from appliance.linux.mirror import Mirror
from appliance.linux.netfilter import nft, nft_state, nft_table
from appliance.policy.routes import Route, RouteType
from tests.support.system import DEADLINE, eventually, ip, open_tap, sh

MAC, HOST_MAC = "52:54:00:00:00:01", "52:54:00:00:00:10"
TWIN = twins.Twin("eth0", 9000, frozenset(map(ip_interface, ("192.0.2.1/24", "2001:db8:e::1/64"))), MAC)


@pytest.fixture
def netlink(namespace):
    with IPRoute() as opened:
        yield opened


@pytest.fixture
def index(netlink):
    return twins.set_up_twin(netlink, TWIN)


@pytest.fixture
def tap(index):
    descriptor = open_tap("eth0")
    yield descriptor
    os.close(descriptor)


def addresses():
    return {f"{each['local']}/{each['prefixlen']}" for each in ip("address show eth0")[0]["addr_info"]}


def add_management_interface():
    sh("ip tuntap add mgmt0 mode tap && ip link set mgmt0 up && ip address add 198.18.0.1/24 dev mgmt0")


def test_a_twin_lasts_and_a_new_mtu_disturbs_nothing(netlink, index, tap):
    sh(f"ip neigh add 192.0.2.10 lladdr {HOST_MAC} dev eth0 nud reachable && ip route add default via 192.0.2.10")
    assert twins.set_up_twin(netlink, replace(TWIN, mtu=1500), TWIN.addresses) == index
    [link] = ip("link show eth0")
    assert (link["mtu"], link["address"], link["linkinfo"]["info_data"]["persist"]) == (1500, MAC, True)
    assert addresses() == {"192.0.2.1/24", "2001:db8:e::1/64"}
    assert ip("neigh show 192.0.2.10")
    assert ip("route show default")
    for name, value in {"ipv4/conf/eth0/accept_local": "1\n", "ipv6/conf/eth0/forwarding": "1\n"}.items():
        assert Path("/proc/sys/net", name).read_text() == value


def test_a_program_that_starts_meanwhile_does_not_keep_a_new_twin_busy(netlink, monkeypatch):
    """A child process holds a copy of every descriptor from its fork until its exec.

    This test stretches that time until the twin has been made.
    """
    is_wanted, has_forked, is_made = threading.Event(), threading.Event(), threading.Event()
    start, find = subprocess.Popen.__init__, twins._find

    def start_slowly(*arguments, **options):
        taps = [each for each in Path("/proc/self/fd").iterdir() if each.resolve() == Path("/dev/net/tun")]
        copies = [os.dup(int(each.name)) for each in taps]
        has_forked.set()
        is_made.wait(DEADLINE)
        for each in copies:
            os.close(each)
        start(*arguments, **options)

    def find_while_a_program_starts(*arguments):
        if found := find(*arguments):
            is_wanted.set()
            eventually(lambda: has_forked.is_set() or programs.starting.locked())
        return found

    monkeypatch.setattr(subprocess.Popen, "__init__", start_slowly)
    monkeypatch.setattr(twins, "_find", find_while_a_program_starts)
    (other := threading.Thread(target=lambda: is_wanted.wait(DEADLINE) and programs.run("true"))).start()
    try:
        twins.set_up_twin(netlink, TWIN)
        os.close(open_tap("eth0"))
    finally:
        is_made.set()
        other.join()


def test_only_our_own_addresses_are_taken_away(netlink, index):
    sh("ip address add 192.0.2.77/32 dev eth0")
    resized = replace(TWIN, addresses=frozenset({ip_interface("2001:db8:e::1/48")}))
    twins.set_up_twin(netlink, resized, TWIN.addresses)
    assert addresses() == {"192.0.2.77/32", "2001:db8:e::1/48"}


def test_a_virtual_address_becomes_our_own_though_keepalived_puts_it_back_meanwhile(netlink, index):
    virtual, own = "2001:db8:e::7/128", ip_interface("2001:db8:e::7/64")
    sh(f"ip address add {virtual} dev eth0")
    returns = [f"ip address add {virtual} dev eth0"]

    def change(command, **address):
        netlink.addr(command, **address)
        if command == "del" and returns:
            sh(returns.pop())

    twins.set_up_twin(Mock(wraps=netlink, addr=change), replace(TWIN, addresses=TWIN.addresses | {own}))
    assert [each for each in map(twins.address_of, netlink.get_addr(index=index)) if each.ip == own.ip] == [own]


def test_ipv6_returns_with_the_mtu(netlink, index):
    twins.set_up_twin(netlink, replace(TWIN, mtu=576))
    assert addresses() == {"192.0.2.1/24"}
    twins.set_up_twin(netlink, TWIN)
    assert addresses() == {"192.0.2.1/24", "2001:db8:e::1/64"}


def test_another_interface_is_never_taken_over_or_removed(netlink):
    sh("ip tuntap add eth0 mode tap")
    with pytest.raises(Refused, match="already has an interface called eth0"):
        twins.set_up_twin(netlink, TWIN)
    twins.remove_twin(netlink, "eth0")
    assert ip("link show eth0")[0]["mtu"] == 1500


def test_link_local_addresses():
    assert str(twins.ethernet_link_local(MAC)) == "fe80::5054:ff:fe00:1/64"
    assert str(twins.infiniband_link_local(0x0002C90300A1B2C3)) == "fe80::202:c903:a1:b2c3/64"
    assert str(twins.infiniband_link_local(0x0200000000000101)) == "fe80::200:0:0:101/64"


def test_announcements_match_scapys():
    mac, v4, v6 = bytes.fromhex(MAC.replace(":", "")), "192.0.2.1", "2001:db8:e::1"
    arp = Ether(src=MAC, dst="ff:ff:ff:ff:ff:ff") / ARP(hwsrc=MAC, psrc=v4, pdst=v4)
    assert announce.announcement(mac, ip_address(v4)) == bytes(arp)
    advertisement = ICMPv6ND_NA(R=1, S=0, O=1, tgt=v6) / ICMPv6NDOptDstLLAddr(lladdr=MAC)
    frame = Ether(src=MAC, dst="33:33:00:00:00:01") / IPv6(src=v6, dst="ff02::1", hlim=255) / advertisement
    assert announce.announcement(mac, ip_address(v6)) == bytes(frame)


def test_memberships_are_the_twins_own(index):
    add_management_interface()
    with socket.socket(type=socket.SOCK_DGRAM) as listener:
        for group, own in (("239.1.2.3", "192.0.2.1"), ("239.9.9.9", "198.18.0.1")):
            listener.setsockopt(
                socket.SOL_IP, socket.IP_ADD_MEMBERSHIP, socket.inet_aton(group) + socket.inet_aton(own)
            )

        async def read():
            return Memberships().of(index, [ip_address("2001:db8::12:3456")], pytest.fail)

        found = {str(each) for each in asyncio.run(read())}
    assert found >= {"224.0.0.1", "224.0.0.2", "239.1.2.3", "ff02::1", "ff02::2", "ff02::1:ff12:3456"}
    assert not found & {"239.9.9.9", "ff01::1"}


def test_config_routes_come_change_and_go_beside_those_of_others(index):
    def install(*wanted):
        problems = route_writing.install_routes(wanted, {"eth0": index}, {})
        ours = ip("route show proto 73") + ip("-6 route show proto 73")
        return problems, [(each["dst"], each.get("gateway"), each.get("metrics")) for each in ours]

    sh("ip route add 203.0.113.0/24 via 192.0.2.9 metric 100")
    default = RouteConfig(ip_network("0.0.0.0/0"), "eth0", ip_address("192.0.2.254"), 1500)
    default6 = RouteConfig(ip_network("::/0"), "eth0", ip_address("fe80::1"))
    on_link = RouteConfig(ip_network("198.18.0.0/24"), "eth0")
    assert install(default, default6, on_link) == (
        [],
        [("default", "192.0.2.254", [{"mtu": 1500}]), ("198.18.0.0/24", None, None), ("default", "fe80::1", None)],
    )
    [problem], left = install(replace(default, mtu=None), replace(default, to=ip_network("203.0.113.0/24")))
    assert left == [("default", "192.0.2.254", None)]
    assert "metric" in problem
    assert ip("route show 203.0.113.0/24")[0]["gateway"] == "192.0.2.9"


def mirrored(index, *commands, counters=None):
    """Runs the commands, and returns the mirror's routes after each one."""

    async def run():
        kernel = Kernel()
        mirror = Mirror(kernel, Counter() if counters is None else counters)
        following = asyncio.create_task(mirror.follow(Mock()))
        seen = []
        for command in ("true", *commands):
            sh(command)
            async with asyncio.timeout(DEADLINE):
                await mirror.catch_up({index: "eth0"})
            seen.append({str(prefix): route for prefix, route in mirror.routes[None].items()})
        following.cancel()
        kernel.close()
        return seen[1:]

    return asyncio.run(run())


def test_what_the_mirror_makes_of_routes(index, tap):
    add_management_interface()
    [seen] = mirrored(
        index,
        """ip route add default via 198.18.0.254
        ip route add blackhole 203.0.113.0/26
        ip route add 203.0.113.64/26 via 192.0.2.7 mtu 1400
        ip route add 203.0.113.128/26 nexthop via 198.18.0.9 nexthop via 192.0.2.8
        ip route add 203.0.113.192/27 via inet6 fe80::9 dev eth0
        ip route add 203.0.113.224/27 via 192.0.2.9 table 7""",
    )
    assert {to: route.type for to, route in seen.items() if route.link is None and "." in to} == {
        "0.0.0.0/0": "unreachable",
        "198.18.0.0/24": "unreachable",
        "203.0.113.0/26": "blackhole",
        **{f"{each}/32": "local" for each in ("192.0.2.1", "192.0.2.255", "198.18.0.1", "198.18.0.255")},
    }
    assert {to: (str(route.via), route.mtu) for to, route in seen.items() if route.link} == {
        "192.0.2.0/24": ("None", None),
        "2001:db8:e::/64": ("None", None),
        "203.0.113.64/26": ("192.0.2.7", 1400),
        "203.0.113.128/26": ("192.0.2.8", None),
        "203.0.113.192/27": ("fe80::9", None),
    }


def test_the_lowest_metric_wins_and_silent_removals_are_noticed(index, tap):
    seen = mirrored(
        index,
        "ip route add default via 192.0.2.20 metric 20",
        "ip route add default via 192.0.2.10 metric 10",
        "ip route replace default via 192.0.2.11 metric 10",
        "ip route append default via 192.0.2.12 metric 10",
        "ip route del default via 192.0.2.11 metric 10",
        "ip route del default metric 10",
        "ip address del 192.0.2.1/24 dev eth0",
    )
    routers = [each["0.0.0.0/0"].via.packed[3] if "0.0.0.0/0" in each else None for each in seen]
    assert routers == [20, 10, 11, 11, 12, 20, None]


def test_the_mirror_recovers_from_lost_events(index, monkeypatch):
    monkeypatch.setattr("appliance.linux.rtnetlink._BUFFER_SIZE", 4096)
    counters = Counter()
    flood = "for n in $(seq 200); do echo route add 203.0.113.$n dev eth0; done | ip -batch -"
    [seen] = mirrored(index, flood, counters=counters)
    assert counters["netlink_overruns"]
    assert len([to for to in seen if to.startswith("203.")]) == 200
    assert seen["203.0.113.200/32"] == Route(ip_network("203.0.113.200/32"), RouteType.FORWARD, "eth0")


def test_other_work_gets_its_turns_during_a_flood_of_neighbours(index, tap):
    order = []

    def on_starved_cpu(*_):
        time.sleep(0.03)  # The sleep simulates a starved CPU. It does not wait for anything.
        order.append("event")

    async def run():
        kernel = Kernel()
        mirror = Mirror(kernel, Counter())
        following = asyncio.create_task(mirror.follow(Mock(neighbour_changed=on_starved_cpu)))
        await mirror.catch_up({index: "eth0"})
        sh(f"for n in $(seq 10 19); do ip neighbour add 192.0.2.$n lladdr {HOST_MAC} dev eth0; done")
        async with asyncio.timeout(DEADLINE):
            while order.count("event") < 10:
                order.append("other")
                await asyncio.sleep(0)
        following.cancel()
        kernel.close()

    asyncio.run(run())
    assert "event event" not in " ".join(order)


def test_only_an_interface_with_routes_makes_the_mirror_read_them_again(index, monkeypatch):
    monkeypatch.setattr("appliance.linux.route_mirror.list_routes", dump := Mock(wraps=routes.list_routes))
    mirrored(index, "ip tuntap add spare mode tap; ip link set spare up", "ip link del spare")
    assert dump.call_count == 1


def test_the_mirror_sees_a_dead_hop_come_back(index, tap):
    add_management_interface()
    sh("ip route add 203.0.113.0/24 nexthop via 192.0.2.8 nexthop via 198.18.0.9")
    seen = mirrored(index, "ip link set eth0 down", "ip link set eth0 up")
    assert [each["203.0.113.0/24"].link for each in seen] == [None, "eth0"]


def test_neighbours_do_not_wait_while_the_routes_are_read(rig, monkeypatch):
    reading, done = threading.Event(), threading.Event()

    def slow_list(objects):
        reading.set()
        done.wait()
        return routes.list_routes(objects)

    rig.start()
    monkeypatch.setattr("appliance.linux.route_mirror.list_routes", slow_list)
    try:
        sh("ip address add 203.0.113.1/24 dev eth0 && ip address del 203.0.113.1/24 dev eth0")
        assert reading.wait(DEADLINE)
        rig.emit("neighbour_wanted", link="eth0", address="192.0.2.10")
        eventually(lambda: ip("neigh show 192.0.2.10 nud all"))
        sh(f"ip neigh replace 192.0.2.10 lladdr {HOST_MAC} dev eth0")
        eventually(lambda: "192.0.2.10" in rig.dataplane.neighbours)
    finally:
        done.set()


def test_the_firewall_admits_ping_and_replies_and_forwards_nothing(tap):
    def arrive(packet):
        os.write(tap, bytes(Ether(src=HOST_MAC, dst=MAC) / packet))

    def left():
        with suppress(BlockingIOError):
            while True:
                if IP in (frame := Ether(os.read(tap, 9100))):
                    return frame[IP]

    sh(f"ip neigh add 192.0.2.10 lladdr {HOST_MAC} dev eth0 && ip route add default via 192.0.2.10")
    eventually(lambda: ip("link show eth0")[0]["operstate"] == "UP")
    sysctl.prepare_system()
    for names in [], ["eth0", "ib0"]:
        nft.run(nft_table.commands(nft.OUR_TABLE, None, base_table.table(names, "", None, base_table.Forwarding())))
    to_us = IP(src="192.0.2.10", dst="192.0.2.1")
    arrive(IP(src="192.0.2.10", dst="203.0.113.1") / UDP())
    arrive(to_us / ICMP())
    assert eventually(left)[ICMP].type == 0
    assert nft_state.read_counters(nft.OUR_TABLE)["not_forwardable"] == 1

    with socket.socket(type=socket.SOCK_DGRAM) as service:
        service.settimeout(DEADLINE)
        service.bind(("192.0.2.1", 5000))
        arrive(to_us / UDP(sport=6000, dport=5000) / b"unasked")
        service.sendto(b"question", ("192.0.2.10", 6000))
        arrive(to_us / UDP(sport=6000, dport=5000) / b"answer")
        assert service.recv(100) == b"answer"
        with socket.socket(type=socket.SOCK_DGRAM) as local:
            local.sendto(b"not through a twin", ("192.0.2.1", 5000))
        assert service.recv(100) == b"not through a twin"


def test_a_large_table_is_read_in_little_more_memory_than_it_needs(index):
    sh("for n in $(seq 2000); do echo route add 2001:db8:$n::/48 dev eth0; done | ip -batch -")
    tracemalloc.start()
    try:
        found = routes.list_routes(routes.NextHopObjects())
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert len(found) > 2000
    assert peak / len(found) < 2500
