"""Provides the lines about LLDP neighbours in `applianctl status`."""

from collections.abc import Iterator

from appliance.cli import layout
from appliance.core.varlink import Json


def status_lines(status: Json) -> Iterator[str]:
    for each in status.get("lldp", ()):
        yield from layout.hanging("LLDP: ", f"{each['link']} leads to {each['system']}, port {each['port']}.")
