"""Provides the line about users in `applianctl status`."""

from collections.abc import Iterator

from appliance.cli import layout
from appliance.core.errors import counted
from appliance.core.varlink import Json


def status_lines(status: Json) -> Iterator[str]:
    if (users := status.get("users")) and users["accounts"]:
        roles = [each["role"] for each in users["accounts"]]
        counts = " and ".join(counted(roles.count(role), role) for role in ("admin", "observer") if role in roles)
        yield from layout.hanging("Users: ", f"{counts}; root {'may' if users['root_login'] else 'may not'} log in.")
