"""Starts a multicast forwarder for each session with the dataplane, and lists the forwarded groups."""

from collections.abc import Iterable, Mapping
from typing import ClassVar

from appliance.core.addresses import address_order
from appliance.core.varlink import Json
from appliance.features.multicast.forwarder import Forwarder
from appliance.gateway.feature import Feature, Method
from appliance.gateway.gateway import Gateway
from appliance.gateway.hooks import SessionHooks


class Multicast(Feature):
    COUNTERS: ClassVar[Mapping[str, str]] = {
        "multicast_overflows": "IGMP and MLD reports that were ignored because the table of groups was full",
        "multicast_bad_reports": "IGMP and MLD reports that could not be parsed",
        "multicast_proxy_failures": "groups that Linux would not join on a twin",
    }

    def join(self, gateway: Gateway, state: Json) -> SessionHooks:
        return Forwarder(gateway, state.pop("listeners"))

    def methods(self) -> Iterable[Method]:
        return [Method("ListGroups", self._list_groups)]

    async def _list_groups(self) -> list[Json]:
        gateway, _ = self.sessions.running()
        [forwarder] = (hooks for hooks in gateway.hooks if isinstance(hooks, Forwarder))
        return [
            {
                "group": group,
                "vrf": vrf or "default",
                "listeners": sorted(forwarding.listeners),
                "static": sorted(forwarding.listeners & forwarder.policy.static.get(group, set())),
                "sources": sorted(forwarding.sources),
            }
            for group in sorted(forwarder.forwarding, key=address_order)
            for vrf, forwarding in sorted(forwarder.forwarding[group].items(), key=lambda each: each[0] or "")
        ]


FEATURE = Multicast
