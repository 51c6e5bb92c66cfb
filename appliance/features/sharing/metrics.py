"""Provides the metrics for rates."""

from collections.abc import Iterator

from appliance.core.gauge import Gauge
from appliance.core.varlink import Json

_COUNTS = {"dropped": "Packets that a rate dropped on the link.", "marked": "Packets that a rate marked with ECN."}


def gauges(status: Json) -> Iterator[Gauge]:
    links = status["rates"]["links"]
    rates = [(each["name"], each["vrf"], each["rate_bps"] / 8) for each in links if each["rate_bps"]]
    yield Gauge("link_rate_limit_bytes", "The link's rate, in bytes a second.", "link vrf", rates)
    for name, meaning in _COUNTS.items():
        counts = [(each["name"], each["vrf"], way, each[f"{name}_{way}"]) for each in links for way in ("in", "out")]
        yield Gauge(f"link_rate_{name}_packets_total", meaning, "link vrf direction", counts)
