"""Provides the metric that shows for which groups this gateway is master."""

from collections.abc import Iterator

from appliance.core.gauge import Gauge
from appliance.core.varlink import Json


def gauges(status: Json) -> Iterator[Gauge]:
    masters = [(group["id"], group["role"] == "master") for group in status["redundancy"]]
    yield Gauge("redundancy_master", "1 if we hold its addresses.", "group", masters)
