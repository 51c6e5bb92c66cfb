"""Keeps a forwarder for each VRF, so that a tenant's groups and reports cost the others nothing."""

from collections import defaultdict
from ipaddress import ip_address

from appliance.config.model import Config, LinkConfig
from appliance.core.addresses import IPAddress
from appliance.core.varlink import Json
from appliance.features.multicast.config import MULTICAST, StaticGroup
from appliance.features.multicast.forwarder import Forwarder
from appliance.features.multicast.policy import MulticastPolicy
from appliance.features.multicast.querier import Quota
from appliance.gateway.gateway import Gateway
from appliance.gateway.hooks import SessionHooks


class Forwarders(SessionHooks):
    def __init__(self, gateway: Gateway, inherited: list[Json]) -> None:
        """`inherited` lists the listeners that the dataplane already has."""
        self.by_vrf: dict[str | None, Forwarder] = {}
        self._by_name: dict[str, Forwarder] = {}  # by the names of the attached links, and of their bridges
        self._gateway = gateway
        self._inherited = inherited
        self._quota = Quota()

    async def prepare(self, config: Config, may_refuse: bool) -> None:
        self._gateway.learning_links = frozenset(MULTICAST.of(config).learn)

    def on_tables_configured(self) -> None:
        policies, standing_by = self._policies(), self._gateway.standing_by
        self._quota.vrfs = sum(bool(policy.learning) for policy in policies.values())
        for vrf in self.by_vrf.keys() - policies.keys():
            self.by_vrf.pop(vrf).close()
        inherited: defaultdict[str, list[IPAddress]] = defaultdict(list)
        while self._inherited:
            entry = self._inherited.pop()
            for name in entry["links"]:
                inherited[name].append(ip_address(entry["group"]))
        self._by_name = {}
        for vrf, policy in policies.items():
            forwarder = self.by_vrf[vrf] = self.by_vrf.get(vrf) or Forwarder(self._gateway, vrf, self._quota)
            for name, link in policy.links.items():
                self._by_name[name] = self._by_name[link.bridge or name] = forwarder
            policy.stand_by(standing_by)
            forwarder.configure(policy, [(name, group) for name in policy.links for group in inherited[name]])

    def _policies(self) -> dict[str | None, MulticastPolicy]:
        config, running = self._gateway.config, self._gateway.links
        links: defaultdict[str | None, list[LinkConfig]] = defaultdict(list)
        groups: defaultdict[str | None, list[StaticGroup]] = defaultdict(list)
        for link in (link for link in config.links if link.name in running and running[link.name].attached):
            links[link.vrf].append(link)
        for static in MULTICAST.of(config).groups:
            groups[config.vrf_of(static.links[0])].append(static)
        learn = frozenset(MULTICAST.of(config).learn)
        return {vrf: MulticastPolicy(own, learn, groups[vrf]) for vrf, own in links.items()}

    def on_roles_changed(self) -> None:
        standing_by = self._gateway.standing_by
        for forwarder in self.by_vrf.values():
            if forwarder.policy.stand_by(standing_by):
                forwarder.revise_all()

    def on_link_removed(self, name: str) -> None:
        if (forwarder := self._by_name.pop(name, None)) and name in forwarder.policy.links:
            forwarder.remove(name)

    def on_announce(self, twin: str) -> None:
        if forwarder := self._by_name.get(twin):
            forwarder.on_announce(twin)

    def on_event(self, event: Json) -> None:
        if event["type"] == "report_heard" and (forwarder := self._by_name.get(event["link"])):
            forwarder.on_report(event["link"], bytes.fromhex(event["packet"]))

    def close(self) -> None:
        for forwarder in self.by_vrf.values():
            forwarder.close()
