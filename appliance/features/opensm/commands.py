"""Provides the line about our subnet manager in `applianctl status`."""

from collections.abc import Iterator

from appliance.cli import layout
from appliance.core.varlink import Json


def status_lines(status: Json) -> Iterator[str]:
    if managers := status.get("subnet_manager"):
        states = ", ".join(f"{each['state']} on {each['port']}" for each in managers)
        duty = ", and keeps tenants apart" if any(each.get("keeps_tenants_apart") for each in managers) else ""
        yield from layout.hanging("Subnet manager: ", f"{states}{duty}.")
