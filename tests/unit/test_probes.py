"""Tests the probes against a real Linux host at the far end of a veth."""

import asyncio
from ipaddress import ip_address

import pytest

from appliance.diagnosis.hosts import mtu_from_fragment
from appliance.features.netfilter import bypassed
from appliance.linux import probes
from appliance.linux.kernel import Kernel
from tests.support.daemon.clock import Loop
from tests.support.system import eventually, sh
from tests.unit.far_host import far_host, is_ready

NEAR, FAR = {4: "192.0.2.1", 6: "2001:db8:e::1"}, {4: "192.0.2.10", 6: "2001:db8:e::10"}
MAC = "02:00:00:00:00:10"

pytestmark = pytest.mark.usefixtures("namespace")
both_versions = pytest.mark.parametrize("version", [4, 6])


@pytest.fixture
def far():
    """Yields the host, which can be called to run a command on it."""
    sh("echo 0 > /proc/sys/net/ipv6/conf/default/accept_dad")
    with far_host() as host:
        sh(f"ip link add near mtu 65520 up type veth peer far address {MAC} mtu 9000 netns {host.pid}")
        host.bring_up(FAR[4], FAR[6])
        sh(f"ip address add {NEAR[4]}/24 dev near; ip address add {NEAR[6]}/64 dev near")
        eventually(lambda: is_ready(sh, "near") and is_ready(host, "far"))
        yield host


def run_hurried(coroutine):
    with asyncio.Runner(loop_factory=Loop) as runner, runner.get_loop().hurried():
        return runner.run(coroutine)


def ping(version, size, target=None, **more):
    async def run():
        with probes.pinger("near", ip_address(NEAR[version])) as pinger:
            return await pinger.ping(ip_address(target or FAR[version]), size, **more)

    return run_hurried(run())


def who_has(version, target, **more):
    async def run():
        with probes.asker("near", ip_address(NEAR[version])) as asker:
            return await asker.who_has(ip_address(target), **more)

    return run_hurried(run())


@both_versions
@pytest.mark.parametrize("mtu", [1500, 2044, 9000, 65520])
def test_a_hosts_mtu_shows_in_its_answer_to_a_huge_ping(far, version, mtu):
    far(f"ip link set far mtu {mtu}")
    assert ping(version, probes.SMALL).fragment == probes.SMALL
    assert mtu_from_fragment(ping(version, probes.HUGE).fragment) == mtu


@both_versions
def test_a_ping_goes_whole_or_not_at_all(far, version):
    assert ping(version, 9000).fragment == 9000
    assert ping(version, 9100, tries=1) == probes.Echo()


@both_versions
def test_a_routers_too_big_is_told_from_silence_every_time(far, version):
    beyond = {4: "203.0.113.1", 6: "2001:db8:f::1"}[version]
    far(
        "echo 1 | tee /proc/sys/net/ipv4/ip_forward /proc/sys/net/ipv6/conf/all/forwarding; "
        f"ip link add on mtu 1500 up type veth peer off; ip link set off up; ip route add {beyond} dev on"
    )
    sh(f"ip route add {beyond} via {FAR[version]}")
    assert [ping(version, 9000, beyond) for _ in range(2)] == [probes.Echo(is_too_big=True)] * 2


@both_versions
def test_all_who_have_an_address_are_heard(far, version):
    assert who_has(version, FAR[version]) == [MAC]
    assert who_has(version, FAR[version] + "1", tries=1) == []
    far(
        "ip link add twin link far address 02:00:00:00:00:11 up type macvlan; "
        f"ip address add {FAR[version]}/{24 if version == 4 else 64} dev twin"
    )
    eventually(lambda: is_ready(far, "twin"))
    assert who_has(version, FAR[version]) == [MAC, "02:00:00:00:00:11"]


def test_rules_and_chains_that_would_act_on_a_linux_router_are_found():
    async def find():
        kernel = Kernel()
        try:
            return await kernel.run(bypassed.list_policy_routes), bypassed.list_forward_chains(())
        finally:
            kernel.close()

    sh(
        "nft 'table inet appliance { chain forward { type filter hook forward priority 0; drop; }; };"
        "table inet mine { chain in { type filter hook input priority 0; accept; };"
        "chain empty { type filter hook forward priority 0; }; }'"
    )
    assert asyncio.run(find()) == ([], [])
    sh("ip rule add from 192.0.2.0/24 table 7 priority 100")
    sh("nft 'table inet mine { chain pass { type filter hook forward priority 0; tcp dport 22 drop; }; }'")
    assert asyncio.run(find()) == (["IPv4 rule 100"], ['the chain "inet mine pass"'])
