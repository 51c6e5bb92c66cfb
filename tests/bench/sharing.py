"""Measures how closely a rate holds, what it costs, and how tenants share a full port. See docs/sharing.md."""

import dataclasses
import functools
import re
import statistics
import time
from ipaddress import ip_address

from tests.support.dataplane.network import HOST_MAC, Peer

from .cases import SMALL_MTU, Case, Setting
from .load import Source
from .ours import Ours
from .packets import Flow
from .settings import FIRST_VLAN
from .tables import FIRST_PEER, HOST
from .tcp import tcp_settles

RATE, TOLERANCE = 2 * 10**9, 0.05
PORT_SPEED, OFFERED = 2 * 10**9, 6 * 10**9  # in bits a second
# A rate lets up to 0.4 seconds pass at once, and that is no part of the steady state.
SETTLING, RUN = 1.0, 2.0
FLOODING_HOSTS, CYCLE = 100, 4096
EVERYONE = {"first": "0.0.0.0", "last": "255.255.255.255", "rule": 0}


def _set_rate(ours, kind, rate):
    if kind == "link":
        ours.network.call("SetSharing", links=[{"name": "ib0", "rate": rate}])
    else:
        rules = [{"name": "all", "rate": rate}]
        ours.network.call("SetSharing", links=[{"name": "ib0"}], rules=rules, ipv4_ranges=[EVERYONE])


def _counters(ours):
    before = time.perf_counter()
    return ours.network.call("GetCounters"), (before + time.perf_counter()) / 2


def _steady_state(ours):
    """Runs the load, and returns the counters at both ends of its steady state, and the seconds between."""
    ours.load.start(ours.source)
    time.sleep(SETTLING)
    before, start = _counters(ours)
    time.sleep(RUN)
    after, end = _counters(ours)
    ours.load.stop()
    return before, after, end - start


def rate_holds(field, kind, to_infiniband):
    ours = field.start(Ours, Case("", to_infiniband, workers=2))
    _set_rate(ours, kind, RATE)
    before, after, seconds = _steady_state(ours)
    egress = "ib0" if to_infiniband else "eth0"
    ratio = 8 * (after["links"][egress]["tx_bytes"] - before["links"][egress]["tx_bytes"]) / seconds / RATE
    shares = [new["forwarded"] - old["forwarded"] for old, new in zip(before["workers"], after["workers"], strict=True)]
    text = f"{ratio:.3f} of the rate, from workers that sent {' and '.join(map(str, shares))} packets"
    return text, abs(ratio - 1) <= TOLERANCE and all(shares)


def rate_costs(field, kind):
    ours, ratios = field.start(Ours, Case("")), []
    for _ in range(7):
        ours.network.call("SetSharing")
        free = ours.measure()
        _set_rate(ours, kind, 10**13)
        ratios.append(ours.measure() / free)
    return f"{statistics.median(ratios):.2f} of the packet rate without one", True


def _lead_to_ethernet(ours, tenant, hosts):
    """Gives the tenant hosts on its VLAN, so that its packets leave by the port by which they came."""
    addresses = [ip_address("203.0.113.1") + number for number in range(hosts)]
    route = {"to": "203.0.113.0/24", "type": "forward", "link": f"vlan{tenant}"}
    ours.network.call("UpdateRoutes", vrf=f"vrf{tenant}", set=[route])
    ours.network.set_neighbours(f"vlan{tenant}", map(str, addresses), HOST_MAC, SMALL_MTU)
    return f"vlan{tenant}", addresses


def _lead_to_infiniband(ours, tenant, hosts, is_connected):
    call, link = ours.network.call, f"partition{tenant}"
    macs = [each["mac"] for each in call("GetState")["peers"] if each["link"] == link][:hosts]
    assert len(macs) == hosts
    addresses = [FIRST_PEER[4] + 5000 + number for number in range(hosts)]
    for address, mac in zip(addresses, macs, strict=True):
        ours.network.set_neighbours(link, [str(address)], mac, SMALL_MTU)
        if is_connected:
            ours.network.connect(Peer(mac=mac), link=link)
    return link, addresses


def tenants_share(field, lead, quiet_part):
    """One tenant floods many hosts, and the other sends `quiet_part` of the port's speed to one."""
    ours = field.start(Ours, Case("", setting=Setting.VRFS))
    (flooded, crowd), (quiet, [host]) = lead(ours, 0, FLOODING_HOSTS), lead(ours, 1, 1)
    part = quiet_part * PORT_SPEED / OFFERED
    tenants = [int((number + 1) * part) - int(number * part) for number in range(CYCLE)]
    flow, hosts = Flow(HOST[4], host, 1000), iter(crowd * CYCLE)
    flows = [flow if tenant else dataclasses.replace(flow, client=next(hosts)) for tenant in tenants]
    ours.load.offer([each.datagram(True, SMALL_MTU) for each in flows], channels=[FIRST_VLAN + x for x in tenants])
    ours.load.pace(OFFERED / 8 / SMALL_MTU)
    ours.load.shared.byte_time = round(256 * 8 * ours.load.shared.cycles_per_second / PORT_SPEED)
    ours.source = Source.ETHERNET
    before, after, seconds = _steady_state(ours)
    ours.load.shared.byte_time = 0

    def grown(link, counter):
        return after["links"][link][counter] - before["links"][link][counter]

    sent = grown(flooded, "tx_bytes") + grown(quiet, "tx_bytes")
    use = f"the port is {8 * sent / seconds / PORT_SPEED:.0%} used"
    if quiet_part > 0.5:
        share = grown(quiet, "tx_bytes") / sent
        return f"one host gets {share:.2f} of it beside {FLOODING_HOSTS} of another tenant; {use}", abs(
            share - 0.5
        ) <= TOLERANCE
    # What waits at either end of the run has been counted on one side only.
    kept = grown(quiet, "tx_packets") / grown("vlan1", "rx_packets")
    return f"the quiet tenant keeps {kept:.3f} of its packets; {use}", kept >= 0.99


PORTS = {
    "Ethernet": _lead_to_ethernet,
    "UD": functools.partial(_lead_to_infiniband, is_connected=False),
    "RC": functools.partial(_lead_to_infiniband, is_connected=True),
}
CASES = {
    "Sharing: a link's rate, out, two workers": (rate_holds, "link", True),
    "Sharing: a link's rate, in, two workers": (rate_holds, "link", False),
    "Sharing: a rule's rate, two workers": (rate_holds, "rule", True),
    "Sharing: TCP under a rate, with ECN": (tcp_settles, True),
    "Sharing: TCP under a rate, without": (tcp_settles, False),
    "Sharing: below a link's rate": (rate_costs, "link"),
    "Sharing: below a rule's rate": (rate_costs, "rule"),
    **{f"Sharing: {name} port, one floods": (tenants_share, lead, 0.3) for name, lead in PORTS.items()},
    **{f"Sharing: {name} port, both flood": (tenants_share, lead, 1.5) for name, lead in PORTS.items()},
}


def show_all(new_field, pattern):
    for name, (measure, *arguments) in CASES.items():
        if re.search(pattern, name):
            with new_field() as field:
                text, is_met = measure(field, *arguments)
            print(f"{name:45}{text}{'' if is_met else '  MISSED'}", flush=True)
