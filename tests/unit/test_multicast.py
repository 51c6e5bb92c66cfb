"""Tests the multicast querier, its messages, and the policy for groups."""

import asyncio
from collections import Counter
from ipaddress import ip_address
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scapy.contrib.igmp import IGMP
from scapy.contrib.igmpv3 import IGMPv3, IGMPv3gr, IGMPv3mq, IGMPv3mr
from scapy.layers.inet import IP, IPOption_Router_Alert
from scapy.layers.inet6 import (
    ICMPv6MLDMultAddrRec,
    ICMPv6MLDone,
    ICMPv6MLQuery2,
    ICMPv6MLReport,
    ICMPv6MLReport2,
    IPv6,
    IPv6ExtHdrHopByHop,
    RouterAlert,
)

from appliance.config.reader import read_config
from appliance.core import packets
from appliance.features.multicast.forwarders import Forwarders
from appliance.features.multicast.messages import BadReport, Report, query, read_reports
from appliance.features.multicast.querier import LIFETIME, MAX_GROUPS, MAX_GROUPS_OF_VRF, Ask, Changed, Querier, Quota
from tests.unit.memberships import IGMP_HEADER, MLD_HEADER, igmp_report

GROUP, GROUP6 = ip_address("239.1.2.3"), ip_address("ff05::123")


def test_queries_match_scapys():
    header = IP(src="192.0.2.1", dst="224.0.0.1", ttl=1, tos=0xC0, id=0, options=[IPOption_Router_Alert()])
    general = header / IGMPv3(type=0x11, mrcode=100) / IGMPv3mq(qrv=2, qqic=125)
    assert query(ip_address("192.0.2.1"), None, 10) == (ip_address("224.0.0.1"), bytes(general))
    header = IPv6(src="fe80::1", dst=str(GROUP6), hlim=1) / IPv6ExtHdrHopByHop(options=[RouterAlert()])
    specific = header / ICMPv6MLQuery2(mrd=1000, mladdr=str(GROUP6), QRV=2, QQIC=125)
    assert query(ip_address("fe80::1"), GROUP6, 1) == (GROUP6, bytes(specific))
    assert read_reports(bytes(general)) == read_reports(bytes(specific)) == []


@pytest.mark.parametrize(
    ("kind", "sources", "listens"),
    [(1, 0, False), (1, 2, True), (2, 0, True), (3, 0, False), (3, 1, True), (4, 1, True), (5, 1, True), (6, 1, False)],
)
def test_records_of_the_newest_versions(kind, sources, listens):
    record = IGMPv3gr(rtype=kind, maddr=str(GROUP), srcaddrs=["192.0.2.9"] * sources)
    assert read_reports(igmp_report(record, record)) == [Report(GROUP, listens)] * 2
    record = ICMPv6MLDMultAddrRec(rtype=kind, dst=str(GROUP6), sources=["2001:db8::9"] * sources)
    assert read_reports(bytes(MLD_HEADER / ICMPv6MLReport2(records=[record] * 2))) == [Report(GROUP6, listens)] * 2


def test_reports_of_the_older_versions():
    for kind, listens in (0x12, True), (0x16, True), (0x17, False):
        assert read_reports(bytes(IGMP_HEADER / IGMP(type=kind, gaddr=str(GROUP)))) == [Report(GROUP, listens)]
    for message, listens in (ICMPv6MLReport, True), (ICMPv6MLDone, False):
        assert read_reports(bytes(MLD_HEADER / message(mladdr=str(GROUP6)))) == [Report(GROUP6, listens)]


@pytest.mark.parametrize(
    "packet",
    [
        IGMP_HEADER / IGMP(type=0x16, gaddr=str(GROUP), chksum=1),
        IGMP_HEADER / IGMP(type=0x16, gaddr="192.0.2.1"),
        IP(src="192.0.2.10", dst=str(GROUP), ttl=2) / IGMP(type=0x16, gaddr=str(GROUP)),
        IGMP_HEADER / IGMPv3(type=0x22) / IGMPv3mr(numgrp=3),
        MLD_HEADER / ICMPv6MLReport(mladdr=str(GROUP6), cksum=1),
    ],
)
def test_a_bad_report_is_refused(packet):
    with pytest.raises(BadReport):
        read_reports(bytes(packet))


@given(st.sampled_from([0x16, 0x22, 131, 143]), st.binary(max_size=80), st.booleans())
def test_any_message_with_a_right_checksum_is_read_or_refused(kind, body, is_ipv6):
    packet = packets.igmp_packet(GROUP, GROUP, bytes([kind, 0, 0, 0]) + body)
    try:
        reports = read_reports(packets.icmpv6_packet(GROUP6, GROUP6, kind, body, 1) if is_ipv6 else packet)
    except BadReport:
        reports = []
    assert all(report.group.is_multicast for report in reports)


def run(querier, until):
    """Runs the querier's timers up to the time `until`, and returns each event with its time."""
    happened = []
    while querier.deadline is not None and (now := querier.deadline) <= until:
        querier.on_timer(now)
        happened += [(now, querier.events.popleft()) for _ in range(len(querier.events))]
    return happened


def test_a_new_link_is_asked_quickly_and_then_seldom():
    querier = Querier(Counter(), Quota())
    querier.begin("eth0", 0)
    assert [(time, ask.response_time) for time, ask in run(querier, 200)] == [
        (0.2, 1),
        (1.5, 1),
        (3.5, 10),
        (128.5, 10),
    ]
    querier.end("eth0")
    assert querier.deadline is None


def test_a_group_lasts_while_it_is_reported():
    querier = Querier(Counter(), Quota())
    for now in 0, 100:
        querier.on_report("eth0", Report(GROUP, True), now)
    assert [*querier.events] == [Changed(GROUP)]
    querier.events.clear()
    assert run(querier, 1000) == [(100 + LIFETIME, Changed(GROUP))]
    assert querier.listeners == {}


@pytest.mark.parametrize("another_answers", [False, True])
def test_after_a_leave_the_others_are_asked(another_answers):
    querier = Querier(Counter(), Quota())
    querier.on_report("eth0", Report(GROUP, True), 0)
    for now in 10, 10.5:
        querier.on_report("eth0", Report(GROUP, False), now)
    ask = Ask("eth0", GROUP, 1)
    assert [*querier.events] == [Changed(GROUP), ask]
    querier.events.clear()
    assert run(querier, 12) == [(11, ask), (12, ask)]
    if another_answers:
        querier.on_report("eth0", Report(GROUP, True), 13)
    assert run(querier, 100) == ([] if another_answers else [(14, Changed(GROUP))])


def test_the_groups_are_bounded():
    querier = Querier(counters := Counter(), Quota())
    for number in range(MAX_GROUPS_OF_VRF + 5):
        querier.on_report("eth0", Report(GROUP + number, True), 0)
    querier.on_report("ib0", Report(GROUP, True), 0)
    assert (len(querier.listeners), counters["multicast_overflows"]) == (MAX_GROUPS_OF_VRF, 5)
    assert querier.listeners[GROUP] == {"eth0", "ib0"}


def test_greedy_tenants_leave_groups_for_the_others_and_give_theirs_back():
    quota = Quota(vrfs=256)
    *greedy, late = (Querier(Counter(), quota) for _ in range(8))
    for querier in *greedy, late:
        for number in range(MAX_GROUPS_OF_VRF):
            querier.on_report("eth0", Report(GROUP + number, True), 0)
    assert len(late.listeners) == MAX_GROUPS // 4 // 256
    for querier in greedy:
        querier.forget("eth0")
    assert quota.used == len(late.listeners)


SITE = """version: 1
ethernet:
  eth0: {port: eno1}
  eth1: {port: eno2}
  red-eth: {port: eno1, vlan: 7, vrf: red}
infiniband:
  ib0: {}
  red-ib: {pkey: 0x7, vrf: red}
bridges:
  br0: {links: [eth0, ib0], addresses: 192.0.2.1/24}
"""


def gateway_with(text):
    config = read_config(text, "")
    twins = {link.name: SimpleNamespace(name=link.bridge or link.name, index=None) for link in config.links}
    links = {name: SimpleNamespace(attached=True, twinned=twin) for name, twin in twins.items()}
    return Mock(config=config, links=links, standing_by=set())


def sources(section, group, *learnt):
    async def decide():
        forwarders = Forwarders(gateway_with(SITE + section), [{"group": str(group), "links": learnt}])
        forwarders.on_tables_configured()
        forwarders.close()
        found = {vrf: each.forwarding.get(group) for vrf, each in forwarders.by_vrf.items()}
        return {vrf: set(forwarding.sources) for vrf, forwarding in found.items() if forwarding}

    return asyncio.run(decide())


def test_a_group_crosses_a_bridge_unasked_but_is_routed_only_where_the_config_says():
    assert sources("", GROUP, "eth0", "eth1") == {None: {"ib0"}}
    learn = "multicast: {learn: [br0, eth1, red-eth, red-ib]}"
    assert sources(learn, GROUP, "eth0") == {None: {"ib0", "eth1"}}
    assert sources(learn, GROUP, "eth1", "red-ib") == {None: {"eth0", "ib0"}, "red": {"red-eth"}}
    assert sources(learn, ip_address("224.0.0.251"), "eth0") == {None: {"ib0"}}
    static = f"multicast: {{groups: [{{group: {GROUP}, links: [red-eth, red-ib]}}]}}"
    assert sources(static, GROUP) == {"red": {"red-eth", "red-ib"}}


def test_a_change_of_role_does_not_bring_back_a_link_that_is_being_removed():
    """The link stays among the gateway's links until the dataplane has answered, and a role may change meanwhile."""
    text = "version: 1\nethernet: {eth0: {port: eno1}, eth1: {port: eno2}, eth2: {port: eno3}}\n"
    gateway = gateway_with(text + f"multicast: {{groups: [{{group: {GROUP}, links: [eth0, eth1, eth2]}}]}}")

    async def listeners():
        forwarder = Forwarders(gateway, [])
        forwarder.on_tables_configured()
        forwarder.on_link_removed("eth2")
        gateway.standing_by = {"eth0"}
        forwarder.on_roles_changed()
        forwarder.close()
        return forwarder.by_vrf[None].forwarding[GROUP].listeners

    assert asyncio.run(listeners()) == {"eth0", "eth1"}
