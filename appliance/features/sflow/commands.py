"""Provides the line about sFlow in `applianctl status`."""

from collections.abc import Iterator

from appliance.cli import layout
from appliance.core.errors import listed
from appliance.core.varlink import Json


def status_lines(status: Json) -> Iterator[str]:
    if (sflow := status.get("sflow")) and sflow["collectors"]:
        why = f", since 1 in {sflow['sampling']} would be too many now" * (sflow["sampling_now"] > sflow["sampling"])
        yield from layout.hanging(
            "sFlow: ", f"1 packet in {sflow['sampling_now']} to {listed(sflow['collectors'])}{why}."
        )
