"""Provides the line about SNMP in `applianctl status`, and keeps its passwords out of a support bundle."""

from collections.abc import Iterator

from appliance.cli import layout
from appliance.core.errors import listed
from appliance.core.varlink import Json

SECRET_FILE = "appliance-snmp.conf"


def status_lines(status: Json) -> Iterator[str]:
    if snmp := status.get("snmp"):
        yield from layout.hanging(
            "SNMP: ", f"{listed(snmp['versions'])} on {snmp['address']}, engine {snmp['engine_id']}."
        )
