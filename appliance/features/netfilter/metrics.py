"""Provides the metric for the firewall's named rules."""

from collections.abc import Iterator

from appliance.core.gauge import Gauge
from appliance.core.varlink import Json


def gauges(status: Json) -> Iterator[Gauge]:
    hits = [(each["name"], each["vrf"], each["hits"]) for each in (status["flows"] or {}).get("named_rules", ())]
    yield Gauge(
        "firewall_rule_hits_total", "Flows that the rule has allowed, or packets that it has refused.", "rule vrf", hits
    )
