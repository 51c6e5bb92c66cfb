"""Writes the summary of the gateway's health that the console shows before anyone logs in."""

import asyncio
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from appliance.api.health import Health
from appliance.core.errors import Refused
from appliance.core.files import StagedFile
from appliance.core.text import plain
from appliance.core.varlink import Json
from appliance.gateway.sessions import Sessions

_INTERVAL = 10.0
_MOST_LINES = 12


def banner_lines(status: Json) -> Iterator[str]:
    yield f"Health: {status['health']}"
    if (management := status.get("management")) and management["interface"]:
        yield f"  management  {' '.join(management['addresses']) or 'no address'}"
    for link in status["links"][:_MOST_LINES]:
        yield f"  {link['name']:10}  {link['state']:4}  {' '.join(map(str, link['addresses']))}".rstrip()
    notes = [*(f"PROBLEM: {each}" for each in status["problems"]), *(f"warning: {each}" for each in status["warnings"])]
    yield from map(plain, notes[:_MOST_LINES])


async def keep_banner(file: Path, sessions: Sessions, health: Health) -> None:
    shown = None
    await sessions.wait_until_filled(_INTERVAL)  # Without this wait, every boot would show a problem at first.
    while True:
        with suppress(Refused):
            text = "".join(f"{line}\n" for line in banner_lines(await health.status()))
            if text != shown:
                StagedFile(file, text).commit()
                shown = text
        await asyncio.sleep(_INTERVAL)
