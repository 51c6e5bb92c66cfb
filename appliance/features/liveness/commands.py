"""Provides `applianctl forget`."""

from typing import Any

import click

from appliance.cli import frame
from appliance.core.errors import listed
from appliance.core.varlink import Json


def _lines(result: Json) -> list[str]:
    if not result["hosts"]:
        return [f"No host was expected to answer on {result['link']}."]
    return [f"{result['link']} no longer waits for an answer from {listed(result['hosts'])}."]


@click.command()
@click.argument("link")
@frame.prints(_lines, changes=True)
def forget(link: str) -> Any:
    """Stop expecting a link's hosts to answer.

    A link counts as dead when none of the hosts that used to answer does. Use this if they have all gone for good.

    \b
    Example:
      applianctl forget eth1
    """
    return frame.call("ForgetWitnesses", link=link, user=frame.user())
