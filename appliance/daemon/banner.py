"""What the console shows before anyone logs in."""

import asyncio
from collections.abc import Iterator
from contextlib import suppress

from appliance.config.store import StagedFile
from appliance.daemon import queries
from appliance.daemon.service import Service
from appliance.daemon.varlink import Json
from appliance.errors import Refused
from appliance.locations import BANNER
from appliance.text import plain

_INTERVAL = 10.0
_MOST_LINES = 12


def banner_lines(status: Json) -> Iterator[str]:
    yield f"Health: {status['health']}"
    if (management := status["management"])["interface"]:
        yield f"  management  {' '.join(management['addresses']) or 'no address'}"
    for link in status["links"][:_MOST_LINES]:
        yield f"  {link['name']:10}  {link['state']:4}  {' '.join(map(str, link['addresses']))}".rstrip()
    notes = [*(f"PROBLEM: {each}" for each in status["problems"]), *(f"warning: {each}" for each in status["warnings"])]
    yield from map(plain, notes[:_MOST_LINES])


async def keep_banner(service: Service) -> None:
    shown = None
    await service.wait_until_filled(_INTERVAL)  # Or every boot would raise an alarm.
    while True:
        with suppress(Refused):
            text = "".join(f"{line}\n" for line in banner_lines(await queries.status(service)))
            if text != shown:
                StagedFile(service.run_directory / BANNER, text).commit()
                shown = text
        await asyncio.sleep(_INTERVAL)
