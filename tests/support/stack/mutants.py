"""Defines mutants of applianced that each lack one fix, to show that the random scenarios would notice the bug."""

from dataclasses import replace
from unittest.mock import patch

FILE = "mutant"


def _unchecked():
    from appliance.features.netfilter.base_table import (
        table,
    )  # This import is slow, and only the daemon's process needs it.

    return lambda twins, opened, management, forwarding: table(
        twins, opened, management, replace(forwarding, checks_translation=False)
    )


async def _hold_every_pool(gateway):
    for link in gateway.links_and_bridges.values():
        await link.hold_pool(link.pool)


MUTANTS = {
    "IPv4 NAT leaves IPv6 open": lambda: [patch("appliance.features.netfilter.policy.hidden_links", lambda *_: ())],
    "rules miss multicast": lambda: [patch("appliance.features.netfilter.compiled.filters", lambda *_: [])],
    "a flow keeps its old link's translation": lambda: [
        patch("appliance.features.netfilter.base_table.table", _unchecked()),
        patch("appliance.features.netfilter.stale_flows._FLOWS_AFTER_ROUTE_CHANGE", 0),
    ],
    "the next metric never takes over": lambda: [
        patch("appliance.linux.route_choice.route_in_use", lambda routes, _: (routes[0], routes[0].hops))
    ],
    "a backup holds the pool": lambda: [patch("appliance.gateway.gateway.Gateway.hold_pools", _hold_every_pool)],
}
# Each pattern matches the failure that its mutant should cause, so an unrelated failure does not count as finding it.
SIGNS = dict(
    zip(
        MUTANTS,
        [
            "'2001:db8.* is forbidden",
            "^the copies of",
            " left as ",
            "waiting for the route to",
            "waiting for the pools",
        ],
        strict=True,
    )
)
