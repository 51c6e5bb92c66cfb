"""setup."""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

from appliance.cli import frame
from appliance.cli.client import Json
from appliance.cli.configuring import applied_lines
from appliance.errors import Refused


def _lines(result: Json) -> Iterator[str]:
    if "notes" in result:
        yield from applied_lines(result)
    elif result["file"]:
        yield f"Wrote {result['file']}. To run it: applianctl config apply {result['file']}"
    else:
        yield result["text"].removesuffix("\n")


@click.command()
@click.option("--ethernet", metavar="PORT", help="Its PCI address, MAC or kernel name.")
@click.option("--ethernet-mtu", metavar="MTU", help="By default 9000.")
@click.option(
    "--ethernet-address", metavar="ADDR", multiple=True, help="Ours there, like 192.0.2.1/24. May be repeated."
)
@click.option("--infiniband", metavar="PORT", help="Its GUID, or device/port.")
@click.option("--pkey", metavar="P_KEY", help="The partition.")
@click.option("--subnet-manager", metavar="MTU", help="Run one, for a fabric of 2048 or 4096.")
@click.option("--infiniband-address", metavar="ADDR", multiple=True, help="Ours there. May be repeated.")
@click.option("--bridge", is_flag=True, help="Both sides are in the Ethernet's subnet.")
@click.option("--router", metavar="ADDR", help="Where the default route leads.")
@click.option(
    "--mss",
    metavar="WAY",
    shell_complete=frame.complete_from("clamp", "translate", "off"),
    help="clamp, translate or off.",
)
@click.option("--management", metavar="PORT", help="Where ssh comes in: a port, in-band or none.")
@click.option("--management-address", metavar="ADDR", multiple=True, help="Ours on that port. By default dhcp.")
@click.option("--management-router", metavar="ADDR", help="With a fixed address, its router.")
@click.option("-y", "--yes", is_flag=True, help="Ask nothing, and take the defaults.")
@click.option("-o", "--output", type=click.Path(), metavar="FILE", help="Write it to FILE, which must be new.")
@click.option("--apply", is_flag=True, help="Run and save it.")
@frame.changes(_lines)
def setup(order: Json, yes: bool, output: str | None, apply: bool, **given: Any) -> Any:
    """Make a first config from the ports and a few answers.

    On a terminal it asks for what the options leave open, and then whether to apply the config. Otherwise it takes
    the defaults and prints the config, unless --output or --apply is given.

    \b
    Examples:
      applianctl setup
      applianctl setup -y --bridge --ethernet-address 192.0.2.1/24 --apply
    """
    from appliance.cli.interview import Interview
    from appliance.config.reader import read_config
    from appliance.config.starter import write_config

    if output and Path(output).exists():
        raise Refused(f"{output} exists already", "name a new file")
    found = frame.call("Survey")
    asks = sys.stdin.isatty() and not (yes or frame.wants_json())
    text = write_config(Interview(found, given, asks).hold())
    read_config(text, "setup")
    if output and not order["dry_run"]:
        Path(output).write_text(text)
    result = {"changed": False, "text": text, "file": None if order["dry_run"] else output, "found": found}
    if asks and not (output or apply) and sys.stdout.isatty():
        frame.echo(["", text], err=True)
        question = "Run it in place of the present config?" if found["links"] else "Run it now?"
        if not click.confirm(question, default=not found["links"], err=True):
            frame.echo(["Nothing has changed."], err=True)
            return None
        apply = True
    return result | frame.call("ApplyConfig", text=text, file="setup", **order) if apply else result
