"""Runs one VRF's querier, and acts on the listeners that it finds.

When a group's listeners change, this module tells the dataplane, and joins or leaves the group on the twins and on the
InfiniBand fabric.
"""

from collections.abc import Iterable
from contextlib import suppress
from ipaddress import ip_address

from appliance.core.addresses import IPAddress, is_link_scoped
from appliance.core.timers import Alarm, now
from appliance.features.multicast import messages
from appliance.features.multicast.policy import Forwarding, MulticastPolicy
from appliance.features.multicast.proxy import Membership, Proxy
from appliance.features.multicast.querier import Ask, Querier, Quota
from appliance.gateway.gateway import Gateway
from appliance.links.infiniband import InfinibandLink
from appliance.linux import frames

# Joins on the fabric wait this many seconds, so that they are made together. One query draws reports for many groups,
# and each update of a link's groups has to read Linux's own memberships again.
_GATHERING = 0.02


class Forwarder:
    def __init__(self, gateway: Gateway, vrf: str | None, quota: Quota) -> None:
        self.policy = MulticastPolicy()
        self.forwarding: dict[IPAddress, Forwarding] = {}  # as last sent
        self._vrf = vrf
        self._counters = gateway.runtime.counters
        self._dataplane = gateway.dataplane
        self._links = gateway.links
        self._querier = Querier(self._counters, quota)
        self._proxy = Proxy()
        self._proxied: dict[IPAddress, set[Membership]] = {}
        # This maps each twin that we send queries on to one of its links, which stands for it in the querier.
        self._asked_on: dict[str, str] = {}
        self._timer = Alarm(self._on_timer)
        self._gathered = Alarm(lambda _: self._join_on_fabric())

    def configure(self, policy: MulticastPolicy, inherited: Iterable[tuple[str, IPAddress]]) -> None:
        """`inherited` lists the listeners that the dataplane already has. They are kept while hosts are queried."""
        old, self.policy = self.policy, policy
        for name in old.learning - self.policy.learning:
            self._querier.forget(name)
        asked_on = {self._links[name].twinned.name: name for name in sorted(self.policy.learning)}
        for name in {*self._asked_on.values()} - {*asked_on.values()}:
            self._querier.end(name)
        for name in {*asked_on.values()} - {*self._asked_on.values()}:
            self._querier.begin(name, now())
        self._asked_on = asked_on

        for name, group in inherited:
            self._hear(name, messages.Report(group, listens=True))
            self.forwarding[group] = Forwarding(*[frozenset()] * 3)
        self.revise_all()

    def revise_all(self) -> None:
        for group in self.forwarding.keys() | self.policy.static.keys():
            self._revise(group)
        self._carry_out()
        self._join_on_fabric()

    def remove(self, name: str) -> None:
        """Takes the link out of every group, as the dataplane does, so that the groups are sent again if it returns.

        `configure` or `close` is always called after this.
        """
        self._querier.forget(name)
        self.policy.remove(name)
        for group in list(self.forwarding):
            self._revise(group)

    def on_announce(self, twin: str) -> None:
        if name := self._asked_on.get(twin):
            self._querier.begin(name, now())
            self._carry_out()

    def on_report(self, link: str, packet: bytes) -> None:
        try:
            for report in messages.read_reports(packet):
                self._hear(link, report)
        except messages.BadReport:
            self._counters["multicast_bad_reports"] += 1
        self._carry_out()

    def close(self) -> None:
        for name in self.policy.learning:
            self._querier.forget(name)
        self._timer.cancel()
        self._gathered.cancel()
        self._proxy.close()

    def _hear(self, link: str, report: messages.Report) -> None:
        if self.policy.is_worth_learning(link, report.group):
            self._querier.on_report(link, report, now())

    def _on_timer(self, time: float) -> None:
        self._querier.on_timer(time)
        self._carry_out()

    def _carry_out(self) -> None:
        while self._querier.events:
            event = self._querier.events.popleft()
            if isinstance(event, Ask):
                self._ask(event)
            else:
                self._revise(event.group)
        self._timer.set(self._querier.deadline)

    def _ask(self, ask: Ask) -> None:
        if ask.link not in self._links:
            return
        link = self._links[ask.link].twinned
        ipv4 = next((each.ip for each in link.config.addresses if each.version == 4), ip_address("0.0.0.0"))
        sources = [ipv4, link.link_local.ip] if link.link_local else [ipv4]
        wanted = [source for source in sources if ask.group is None or ask.group.version == source.version]
        queries = [messages.query(source, ask.group, ask.response_time) for source in wanted]
        with suppress(OSError):  # The twin is down. The queries start again when it comes up.
            frames.send(link.name, lambda mac: (frames.to_group(mac, *query) for query in queries))

    def _revise(self, group: IPAddress) -> None:
        old = self.forwarding.pop(group, None)
        if new := self.policy.decide(group, self._querier.listeners.get(group, set())):
            self.forwarding[group] = new
        # The dataplane drops a VRF together with its last link.
        if new != old and self.policy.links:
            links, routed = (sorted(new.listeners), sorted(new.routed)) if new else ([], [])
            self._dataplane.post("SetListeners", vrf=self._vrf, group=group, links=links, routed=routed)
        self._join_on_twins(group, new.sources if new else ())
        self._gathered.set(now() + _GATHERING)

    def _join_on_twins(self, group: IPAddress, sources: Iterable[str]) -> None:
        indexes = () if is_link_scoped(group) else (self._links[name].twinned.index for name in sources)
        old, new = self._proxied.pop(group, set()), {(index, group) for index in indexes if index}
        if new:
            self._proxied[group] = new
        for membership in old - new:
            self._proxy.leave(membership)
        for membership in new - old:
            try:
                self._proxy.join(membership)
            except OSError:
                self._counters["multicast_proxy_failures"] += 1

    def _join_on_fabric(self) -> None:
        forwarded = self.forwarding.items()
        for name in self.policy.links:
            if isinstance(link := self._links.get(name), InfinibandLink):
                received = {group for group, each in forwarded if name in each.sources}
                link.groups.forward(
                    received=received | messages.REPORT_GROUPS if name in self.policy.learning else received,
                    sent={group for group, each in forwarded if name in each.listeners},
                    proxied={group for group, joins in self._proxied.items() if (link.twinned.index, group) in joins},
                )
