"""Provides the metrics that show for which groups this gateway is master, and which partners share its sessions."""

from collections.abc import Iterator

from appliance.core.gauge import Gauge
from appliance.core.varlink import Json


def gauges(status: Json) -> Iterator[Gauge]:
    masters = [(group["id"], group["role"] == "master") for group in status["redundancy"]]
    yield Gauge("redundancy_master", "1 if we hold its addresses.", "group", masters)
    shares = [(group["id"], len(group["shares"])) for group in status["redundancy"] if group["shares"] is not None]
    yield Gauge("redundancy_shares", "The shares of a balanced group's hosts that use this gateway.", "group", shares)
    partners = (status.get("sessions") or {}).get("partners", ())
    in_step = {each["name"]: each["state"] == "in step" for each in partners}
    yield Gauge("sessions_in_step", "1 if this partner and we have each other's sessions.", "partner", in_step.items())
