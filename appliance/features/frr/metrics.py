"""Provides the metrics for BGP sessions."""

from collections.abc import Iterator

from appliance.core.gauge import Gauge
from appliance.core.varlink import Json


def gauges(status: Json) -> Iterator[Gauge]:
    states = [(each["address"], each["vrf"], each["state"] == "established") for each in status["bgp"]]
    yield Gauge("bgp_session_up", "1 if it is established.", "neighbour vrf", states)
    learnt = [(each["address"], each["vrf"], each["learnt"]) for each in status["bgp"]]
    yield Gauge("bgp_routes_learnt", "Routes accepted from the neighbour.", "neighbour vrf", learnt)
