"""Starts the multicast forwarders for each session with the dataplane, and lists the forwarded groups."""

from collections.abc import Iterable, Mapping
from typing import ClassVar

from appliance.core.addresses import address_order
from appliance.core.varlink import Json
from appliance.features.multicast.forwarders import Forwarders
from appliance.gateway.feature import Feature, Method
from appliance.gateway.gateway import Gateway
from appliance.gateway.hooks import SessionHooks


class Multicast(Feature):
    COUNTERS: ClassVar[Mapping[str, str]] = {
        "multicast_overflows": "IGMP and MLD reports that were ignored because their VRF may have no more groups",
        "multicast_bad_reports": "IGMP and MLD reports that could not be parsed",
        "multicast_proxy_failures": "groups that Linux would not join on a twin",
    }

    def join(self, gateway: Gateway, state: Json) -> SessionHooks:
        return Forwarders(gateway, state.pop("listeners"))

    def methods(self) -> Iterable[Method]:
        return [Method("ListGroups", self._list_groups)]

    async def _list_groups(self) -> list[Json]:
        gateway, _ = self.sessions.running()
        [forwarders] = (hooks for hooks in gateway.hooks if isinstance(hooks, Forwarders))
        found = [
            (group, vrf, forwarding, forwarder.policy.static.get(group, set()))
            for vrf, forwarder in forwarders.by_vrf.items()
            for group, forwarding in forwarder.forwarding.items()
        ]
        found.sort(key=lambda each: (address_order(each[0]), each[1] or ""))
        return [
            {
                "group": group,
                "vrf": vrf or "default",
                "listeners": sorted(forwarding.listeners),
                "static": sorted(forwarding.listeners & static),
                "sources": sorted(forwarding.sources),
            }
            for group, vrf, forwarding, static in found
        ]


FEATURE = Multicast
