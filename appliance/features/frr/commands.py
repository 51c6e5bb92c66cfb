"""Provides the lines about BGP sessions in `applianctl status`."""

from collections.abc import Iterator

from appliance.cli import layout
from appliance.core.errors import counted
from appliance.core.varlink import Json
from appliance.features.frr import CONFIG_FILE

SECRET_FILE = CONFIG_FILE  # It may hold the passwords of BGP sessions.


def status_lines(status: Json) -> Iterator[str]:
    for each in status.get("bgp", ()):
        routes = f"; {counted(each['learnt'], 'route')} learnt, {each['announced']} announced"
        state = f"{each['state']}{routes if each['up_seconds'] is not None else ''}"
        title = "BGP: " if each["vrf"] == "default" else f"BGP in {each['vrf']}: "
        yield from layout.hanging(title, f"{each['address']} in AS {each['as']} is {state}.")
