"""Gives our dataplane the setting that a case names, such as a VLAN, VRFs or NAT."""

import dataclasses
import random
import time

from tests.support.dataplane.network import HOST_MAC, path_to
from tests.support.dataplane.process import ip_batch, wait_for
from tests.support.dataplane.punted import Linux
from tests.support.dataplane.tenants import FIRST_VLAN, add_links

from .cases import HEADERS, JUMBO, MSS, SMALL_MTU, Setting, Traffic, Work
from .load import Source
from .packets import ACK, SYN, Flow
from .tables import (
    ETHERNET_PREFIX,
    FIRST_PEER,
    GROUP,
    HOST,
    INFINIBAND_PREFIX,
    OWN_ON_ETHERNET,
    OWN_ON_INFINIBAND,
    ROUTERS,
)

FIRST_PEER_IN_VRFS = 20_000
HANDSHAKES_PER_SECOND = 20_000
NAT = f"nat: [{{from: {INFINIBAND_PREFIX[4]}, out: eth0}}]\n"
FIREWALL = "firewall: {outbound_only: ib0}\n"
MGID, MLID, GROUP_MAC = "ff12:401b:ffff::9fc:1", 0xC005, "01:00:5e:7c:00:01"


def twins_of(case):
    return "br0", *(f"{kind}{number}" for kind in ("vlan", "partition") for number in range(case.vrfs))


def _offer_until(ours, packets, to_infiniband, progress, wanted):
    """Offers the packets until `progress` returns `wanted`. Each increase restarts the timeout, for busy machines."""
    ours.load.offer(packets)
    ours.load.start(Source.ETHERNET if to_infiniband else Source.INFINIBAND)
    count = progress()
    while count < wanted:
        count = wait_for(lambda old=count: (new := progress()) > old and new, "the flows to be learnt", 0.05)
    ours.load.stop()


def _translate(ours, flows):
    """Passes the flows' handshakes, which makes their MSS sessions."""
    ours.network.call("SetOptions", mss="translate")
    for to_infiniband, flags, mss in (True, SYN, JUMBO - HEADERS), (False, SYN | ACK, MSS):
        packets = [flow.segment(to_infiniband, flags=flags, mss=mss) for flow in flows]
        enough = ours.load.packets_sent + 2 * len(packets)
        _offer_until(ours, packets, to_infiniband, lambda: ours.load.packets_sent, enough)
    assert ours.gauge("translated_flows") == len(flows)


def _join_group(ours):
    ours.network.call("SetGroup", link="ib0", path=path_to(MLID, dgid=MGID), receive=True)
    ours.network.call("SetListeners", group=str(GROUP), links=["eth0", "ib0"], routed=["eth0", "ib0"])
    ours.load.shared.is_multicast = True
    ours.lids, ours.macs = [MLID], [GROUP_MAC]


def _add_routers(ours, count):
    routers = dict(list(ROUTERS.items())[:count])
    for address, mac in routers.items():
        ours.network.set_neighbours("eth0", [address], mac, JUMBO)
    ours.network.set_routes({"to": "0.0.0.0/0", "next_hops": [{"link": "eth0", "via": each} for each in routers]})
    ours.macs = list(routers.values())


def _add_vlan(ours):
    ours.network.call("AddLink", name="vlan0", kind="ethernet", device="net_null0", vlan=FIRST_VLAN)
    ours.network.call("SetLink", name="vlan0", mtu=JUMBO)
    ours.channels = [FIRST_VLAN]


def _add_vrf(ours, number, share):
    """Adds a VRF with a VLAN, a partition and its share of the peers."""
    tenant = add_links(ours.network, number, (ETHERNET_PREFIX[4], INFINIBAND_PREFIX[4]), receives=None)
    ours.network.set_neighbours(tenant.vlan, [str(HOST[4])], HOST_MAC, JUMBO)
    first = number * share
    for place, peer in enumerate(ours.meet(share, tenant.qpn, FIRST_PEER_IN_VRFS + first), first):
        ours.network.set_neighbours(tenant.partition, [str(FIRST_PEER[4] + place)], peer.mac, SMALL_MTU)
        ours.lids[place], ours.tenants[place] = peer.lid, tenant


def _add_vrfs(ours):
    case, share = ours.case, len(ours.peers) // ours.case.vrfs
    for number in range(case.vrfs):
        _add_vrf(ours, number, share)
        if number == 0:  # These two would leave no room for the last VRF's links.
            ours.network.call("RemoveLink", name="eth0")
            ours.network.call("RemoveLink", name="ib0")
    ours.load.shared.qpn = ours.tenants[0].qpn
    tenants = [ours.tenants[case.peer_of(each)] for each in case.packets]
    ours.channels = [FIRST_VLAN + each.number if case.to_infiniband else each.qpn for each in tenants]


def _offload(ours, rules):
    """Gets the case's flows offloaded by sending them through the real Linux, as happens to any flow."""
    case = ours.case
    ours.linux = linux = Linux(ours.dataplane, ours.network, OWN_ON_ETHERNET, OWN_ON_INFINIBAND)
    linux.add_neighbours("eth0", HOST.values(), HOST_MAC)
    with linux.entered():
        peers = case.peers_by_destination.items()
        ip_batch(f"neighbour replace {address} lladdr {ours.peers[number].mac} dev ib0" for address, number in peers)
    # With the default timeouts, Linux on a busy machine would forget the first flows before their replies are offered.
    timeouts = "udp_timeout", "tcp_timeout_syn_sent", "tcp_timeout_syn_recv"
    linux.run("sysctl -qw " + " ".join(f"net.netfilter.nf_conntrack_{each}=600" for each in timeouts))
    linux.apply(rules + "flows: {offload_above: 1}")

    if case.traffic is Traffic.CLUSTER:
        # Of a flood, the policer would pass the same few handshakes in every cycle.
        ours.load.pace(HANDSHAKES_PER_SECOND)
        for way, flags, state in (False, SYN, "SYN_SENT"), (True, SYN | ACK, "SYN_RECV"):
            packets = [case.as_seen(flow, way, way).segment(way, flags=flags, mss=MSS) for flow in case.flows]
            command = f"grep -c {state} /proc/net/nf_conntrack || true"
            _offer_until(ours, packets, way, lambda command=command: int(linux.run(command)), len(packets))
        ours.load.pace(None)
    # Only replies are let in, so the packets from InfiniBand come first.
    for directions, way in enumerate([False, *[True] * case.to_infiniband], 1):
        packets = dataclasses.replace(case, to_infiniband=way).packets
        _offer_until(ours, packets, way, lambda: ours.gauge("offloads"), directions * case.flow_count)


ARRANGEMENTS = {
    Setting.MULTICAST: _join_group,
    Setting.NAT: lambda ours: _offload(ours, NAT),
    Setting.FIREWALL: lambda ours: _offload(ours, FIREWALL),
    Setting.TRANSLATE: lambda ours: _translate(ours, [Flow(HOST[4], FIRST_PEER[4], 999)]),
    Setting.ONE_ROUTER: lambda ours: _add_routers(ours, 1),
    Setting.TWO_ROUTERS: lambda ours: _add_routers(ours, 2),
    Setting.VLAN: _add_vlan,
    Setting.VRFS: _add_vrfs,
}


def arrange(ours):
    if ours.case.setting in ARRANGEMENTS:
        ARRANGEMENTS[ours.case.setting](ours)
    if ours.case.work is Work.MERGE:
        _translate(ours, ours.case.flows)


def times_to_offload(ours, light, heavy, count):
    """Yields, for each of `count` flows, the seconds from when it speeds up until it is offloaded.

    The default threshold applies. `light` and `heavy` are the packets per second before and after.
    """
    ours.linux.apply(NAT)
    for port in range(1000, 1000 + count):
        ends = {"source": str(FIRST_PEER[4]), "source_port": port, "destination": str(HOST[4]), "destination_port": 7}
        ours.load.offer([Flow(HOST[4], FIRST_PEER[4], port, 7).datagram(to_infiniband=False)])

        def is_offloaded(ends=ends):
            return ours.network.call("GetOffloads", tuples=[ends | {"protocol": 17}])["offloads"][0]["active"]

        ours.load.pace(light)
        ours.load.start(Source.INFINIBAND)
        # The pause is random, so that the flow can speed up at any point of the window in which its rate is measured.
        time.sleep(random.uniform(0.1, 0.2))
        assert not is_offloaded(), "a light flow was offloaded"
        ours.load.pace(heavy)
        start = time.perf_counter()
        wait_for(is_offloaded, "the flow to be offloaded", 0.001)
        yield time.perf_counter() - start
        ours.load.stop()
        ours.load.pace(None)
