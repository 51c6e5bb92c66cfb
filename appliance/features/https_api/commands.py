"""Provides the line about the API in `applianctl status`."""

from collections.abc import Iterator

from appliance.core.varlink import Json


def status_lines(status: Json) -> Iterator[str]:
    if status.get("api"):
        yield f"API: {status['api']}"
