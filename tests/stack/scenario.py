"""Takes one gateway through random changes and faults. After each, it sends packets and compares with the model."""

import itertools
from dataclasses import dataclass, replace
from random import Random

import pytest

from appliance.core.errors import Refused
from tests.stack import sites
from tests.stack.kernel_state import difference, kernel_state
from tests.stack.model import FORWARDED_PORT, GROUPS, address
from tests.stack.site_config import text_of
from tests.stack.sites import DOUBLES, FAR, FARTHER, PORTS, SEGMENTS, SUBNETS, host_on
from tests.support.stack.gateway import running, sh
from tests.support.stack.network import Segment
from tests.support.stack.packets import ICMP, TCP, UDP, Packet, ping, tcp, udp

NEW_FLOWS, OLD_FLOWS = 24, 12  # This many new flows, and at most this many earlier ones, are sent after each step.
_BY_RULES = {"firewall_denied", "firewall_rejected", "nat_unasked", "vrf_crossing"}


@dataclass
class Flow:
    segment: Segment
    packet: Packet
    seen_from: tuple[str, int] | None = None


class Scenario:
    def __init__(self, seed, has_vrfs):
        self._random, self._has_vrfs = Random(seed), has_vrfs
        self._site = sites.draw(self._random, has_vrfs)
        self._down, self._virtual, self._flows = set(), [], []
        self._ports = itertools.count(10000)

    def run(self, steps, prepare=lambda gateway: None):
        print("boot", text_of(self._site), sep="\n")

        def add_hosts(gateway):
            prepare(gateway)
            self._hosts = {
                each: gateway.host(each, *(address(v, subnet, host_on(each)) for v in (4, 6) for subnet in SUBNETS))
                for each in (*SEGMENTS, *DOUBLES.values())
            }

        with running(text_of(self._site), add_hosts) as self._gateway:
            self._probe()
            faults = self._refuse, self._lose_rules, self._restart, self._move_cable, self._change_role
            for step in self._random.choices([self._change, *faults], [6, 1, 1, 1, 2, 2], k=steps):
                print(step.__name__)
                step()
                self._probe()
            self._settle()
            changed = kernel_state()
        with running(text_of(self._site), add_hosts) as self._gateway:
            self._wait_until_followed()
            assert not (lines := difference(changed, kernel_state())), f"a boot leads to another state: {lines}"

    # Steps

    def _change(self):
        old, self._site = self._site, sites.draw(self._random, self._has_vrfs, self._site)
        print(text_of(self._site))
        if old.shared_links != self._site.shared_links:
            self._hold_virtual(False)
        if old.links != self._site.links:
            self._flows = []
            self._plug(True)
        self._gateway.apply(text_of(self._site))

    def _refuse(self):
        """Tries a change that fails at its last step, the saving of the file, and checks that nothing has changed."""
        wanted = sites.draw(self._random, self._has_vrfs, self._site)
        changes = {"nat": wanted.nat, "rules": wanted.rules, "routes": wanted.routes}
        wanted = replace(self._site, **changes) if wanted.links == self._site.links else self._site
        file, before = self._gateway.directory / "config.yaml", kernel_state()
        file.unlink()
        file.mkdir()
        with pytest.raises(Refused, match="cannot save"):
            self._gateway.apply(text_of(wanted) + "mss: off\n")
        file.rmdir()
        file.write_text(text_of(self._site))
        self._wait_until_followed()
        assert not (lines := difference(before, kernel_state())), f"a refused change has changed {lines}"
        for flow in self._flows:
            seen_from = flow.seen_from
            self._send(flow)
            assert flow.seen_from == seen_from, "a refused change has ended a flow"

    def _lose_rules(self):
        gateway, is_stopped = self._gateway, self._random.random() < 0.6
        restored = gateway.ask("GetCounters")["control"]["rules_restored"]
        if is_stopped:
            gateway.stop_daemon()
        sh(self._random.choice(["nft flush ruleset", "nft delete table inet appliance"]))
        if not is_stopped:
            gateway.wait_for(lambda: gateway.ask("GetCounters")["control"]["rules_restored"] > restored, "the loss")
            gateway.wait_for(lambda: "put back" not in str(gateway.status()["problems"]), "the rules")
            return
        for flow in self._draw_flows():
            fate = self._site.fate(self._link_of(flow.segment), flow.packet, self._down)
            if fate.counter in _BY_RULES or fate.sources not in ([], [flow.packet.source]):
                gateway.is_dropped(self._hosts[flow.segment], flow.packet, "rules_missing", "rules_missing_inbound")
        gateway.start()

    def _restart(self):
        if self._random.random() < 0.5:
            self._gateway.restart_dataplane()
        else:
            self._gateway.stop_daemon()
            self._gateway.start()

    def _move_cable(self):
        # A site with a bridge is skipped. The bridge would stay up, and the gateway would take seconds to give up the
        # hosts on the unplugged member.
        if all(len(link.segments) == 1 for link in self._site.links):
            self._plug(bool(self._down))

    def _plug(self, is_in):
        self._down = set() if is_in else {each for each in self._hosts if not each.is_ethernet}
        self._gateway.plug("infiniband", is_in)

    def _change_role(self):
        self._hold_virtual(bool(self._site.shared and not self._virtual))

    def _hold_virtual(self, is_master):
        """Adds or removes the virtual addresses, as keepalived would."""
        for each in self._virtual:
            sh(f"ip address del {each}")
        self._virtual = [f"{link.virtual}/32 dev {link.name}" for link in self._site.shared_links if is_master]
        for each in self._virtual:
            sh(f"ip address add {each}")

    def _settle(self):
        self._plug(True)
        self._hold_virtual(False)
        self._wait_until_followed()

    # Packets

    def _link_of(self, segment):
        return next(link for link in self._site.links if segment in link.segments)

    @property
    def _has_pools(self):
        return bool(self._virtual or not self._site.shared)

    def _wait_until_followed(self):
        """Waits until the NAT pools, multicast groups and routes are as the model expects.

        They lag, because a router must answer before it is used again, and a pool follows a change of role a moment
        later.
        """
        site, gateway = self._site, self._gateway
        pools = {each for nat in site.nat if nat.has_pool for each in nat.addresses}

        def has_pools():
            return {each for each in pools if f" {each}/" in sh("ip address")} == (pools if self._has_pools else set())

        gateway.wait_for(has_pools, "the pools to follow the role")
        for vrf in {link.vrf for link in site.multicast}:
            names = sorted(link.name for link in site.multicast_links(self._virtual) if link.vrf == vrf)

            def has_groups(vrf=vrf or "default", names=names):
                return all(x["sources"] == names for x in gateway.ask("ListGroups") if x["static"] and x["vrf"] == vrf)

            if names[1:]:
                gateway.wait_for(has_groups, "the groups")
        for vrf, to in {(route.link.vrf, route.to) for route in site.routes}:
            host = address(6 if ":" in to else 4, FARTHER if to.endswith("/0") else FAR, 5)
            link, router = replace(site, nat=()).route(vrf, host, self._down)

            def is_followed(vrf=vrf, to=to, host=host, router=router):
                routes = {(each["vrf"], each["to"]): each["via"] for each in gateway.ask("ListRoutes")}
                return routes.get((vrf or "default", to)) == router and (
                    vrf or f"via {router} " in sh(f"ip route get {host} || true")
                )

            if not set(link.segments) <= self._down:
                gateway.wait_for(is_followed, f"the route to {to} by {router}")
        gateway.drops()  # The dataplane answers this call only after it has handled all earlier ones.

    def _draw_flows(self):
        random, site = self._random, self._site
        live = [(link, each) for link in site.links for each in link.segments if each not in self._down]
        for _ in range(NEW_FLOWS):
            version, (link, segment) = random.choice([4, 6]), random.choice(live)
            source = address(version, random.choice([*link.subnets * 4, FAR]), host_on(segment))
            other = random.choice(site.links)
            near = random.choice(other.subnets), host_on(random.choice(other.segments))
            destination = address(version, *random.choice([near, near, near, (FAR, 5), (FARTHER, 5)]))
            port, kind = next(self._ports), random.choice([TCP, UDP, UDP, ICMP])
            forwards = [nat for nat in site.nat if nat.forward and (nat.out, nat.version) == (link, version)]
            if forwards and random.random() < 0.3:
                nat = random.choice(forwards) if forwards[1:] else forwards[0]
                if not set(nat.inside.segments) <= self._down and (self._has_pools or not nat.leaves_vrf):
                    yield Flow(segment, tcp(source, nat.forwarded_address, FORWARDED_PORT, port))
            elif destination != source and self._has_next_hop(link, destination):
                make = {TCP: tcp, UDP: udp}.get(kind)
                packet = (
                    make(source, destination, random.choice(PORTS), port) if make else ping(source, destination, port)
                )
                yield Flow(segment, packet)
                # The other tenant sends the very same packet.
                yield from (Flow(each, packet) for _, each in live if each == DOUBLES.get(segment))

    def _has_next_hop(self, came, destination):
        """Two VRFs may have the same subnet, and the host of the one is then missing from the other's."""
        goes, next_hop = self._site.route(came.vrf, destination, self._down)
        return not goes or any(next_hop in self._hosts[each].addresses for each in goes.segments)

    def _probe(self):
        self._wait_until_followed()
        self._flows = [flow for flow in self._flows if flow.segment not in self._down]
        for flow in self._flows:
            self._send(flow)
        for flow in self._draw_flows():
            self._send(flow)
            # Some UDP flows are sent again after later steps. The sort below prefers translated ones, because a change
            # of routes or NAT can leave them with a wrong address.
            if flow.packet.protocol == UDP and flow.seen_from:
                self._flows.append(flow)
        self._flows.sort(key=lambda flow: (flow.seen_from or [flow.packet.source])[0] == flow.packet.source)
        del self._flows[OLD_FLOWS:]
        for link in (link for link in self._site.multicast_links(self._virtual) if link.segments[0] not in self._down):
            self._send_to_group(link)

    def _send(self, flow):
        gateway, host, packet, came = self._gateway, self._hosts[flow.segment], flow.packet, self._link_of(flow.segment)
        fate, was_open, flow.seen_from = self._site.fate(came, packet, self._down), bool(flow.seen_from), None
        if fate.counter:
            gateway.is_dropped(
                host, packet, fate.counter, *["nat_stale"] * (was_open and fate.counter == "vrf_crossing")
            )
            return
        arrival = self._pass(host, packet)
        left = arrival.packet
        assert left.source in fate.sources, f"{packet} left as {left}"
        assert (left.destination, left.port) == fate.destination
        assert arrival.host, f"{packet} left as {arrival}"
        assert (arrival.segment in fate.link.segments, fate.next_hop in arrival.host.addresses) == (True, True), arrival
        hops = fate.link != came or arrival.segment == flow.segment
        if hops and fate.link == came and came.segments[1:] and left.ttl == packet.ttl:
            # Until the next hop is resolved, a punted packet is taken to cross the bridge. Now it has been.
            left = self._pass(host, packet).packet
        assert left.ttl == packet.ttl - hops, f"{packet} from {flow.segment} left as {arrival}"
        flow.seen_from = left.source, left.source_port

        vrf = came.vrf or fate.link.vrf
        is_symmetric = self._site.route(vrf, packet.source, self._down) == (came, packet.source)
        if is_symmetric and (self._has_pools or left.source in {packet.source, fate.link.own(packet.version)}):
            back = gateway.passes(arrival.host, left.answer())
            assert (back.host, back.packet.source, back.packet.destination) == (host, packet.destination, packet.source)

    def _pass(self, host, packet):
        """Sends the packet until it passes, and returns its arrival.

        A flow that still has another link's translation loses packets until the gateway ends it. Each loss must be
        counted as `nat_stale`.
        """
        gateway = self._gateway

        def attempt():
            stale = gateway.drops().get("nat_stale", 0)
            serial = gateway.send(host, packet)
            gateway.wait_for(
                lambda: gateway.arrivals(serial) or gateway.drops().get("nat_stale", 0) > stale, f"{packet} to pass"
            )
            return gateway.arrivals(serial)

        [arrival] = gateway.wait_for(attempt, f"{packet} to get a new translation")
        assert not arrival.packet.is_error, f"{packet} got {arrival.packet}; drops: {gateway.drops()}"
        return arrival

    def _send_to_group(self, link):
        gateway, version, segment = self._gateway, self._random.choice([4, 6]), link.segments[0]
        source = address(version, link.subnets[0], host_on(segment))
        packet = udp(source, GROUPS[version], self._random.choice(PORTS))
        wanted, others = self._site.listeners(link, packet, self._down, self._virtual)
        before = gateway.drops().get("firewall_denied", 0)
        serial = gateway.send(self._hosts[segment], packet)

        def outcomes():
            return len(gateway.arrivals(serial)) + gateway.drops().get("firewall_denied", 0) - before

        gateway.wait_for(lambda: outcomes() >= len(others), f"the copies of {packet}")
        assert {each.segment for each in gateway.arrivals(serial)} == wanted, f"the copies of {packet}"
