"""Provides the line about management in `applianctl status`."""

from collections.abc import Iterator

from appliance.cli import layout
from appliance.core.varlink import Json


def status_lines(status: Json) -> Iterator[str]:
    management = status.get("management")
    if management and (management["interface"] or management["in_band"]):
        ways = [" ".join([management["interface"], *management["addresses"]])] if management["interface"] else []
        ways += [f"in band on {name}" for name in management["in_band"]]
        yield from layout.hanging("Management: ", f"{'; '.join(ways)}.")
