"""The tree of commands, from which help, completion and the manual pages are made."""

import sys
from pathlib import Path
from typing import Any

import click

from appliance import VERSION, locations
from appliance.cli import (
    bundle,
    changing,
    configuring,
    events,
    examining,
    flows,
    frame,
    handover,
    peers,
    setup,
    showing,
    system,
    tapping,
    top,
)

COMMANDS = (
    showing.status,
    showing.links,
    peers.peers,
    showing.routes,
    showing.groups,
    flows.flows,
    flows.leases,
    showing.counters,
    top.top,
    events.events,
    examining.diagnose,
    examining.doctor,
    examining.selftest,
    tapping.trace,
    tapping.capture,
    changing.set_mtu,
    changing.set_mode,
    configuring.config,
    changing.confirm,
    handover.drain,
    handover.undrain,
    handover.takeover,
    setup.setup,
    bundle.support_bundle,
    system.version,
    system.upgrade,
    system.install,
    system.factory_reset,
)


@click.group(cls=frame.Group, commands=COMMANDS, context_settings={"help_option_names": ["-h", "--help"]})
@frame.json_option
@click.option(
    "--socket",
    type=Path,
    metavar="PATH",
    default=locations.RUN_DIRECTORY / locations.CONTROL_SOCKET,
    help="The control socket of applianced.",
)
@click.version_option(VERSION, message="%(version)s")
def applianctl(**_: Any) -> None:
    """Show and change the gateway between Ethernet and IP over InfiniBand.

    Members of the group "appliance" may look; only root may change. The exit status is 0 if done, 1 if failed or
    refused, and 2 for bad usage.

    \b
    Examples:
      applianctl status
      applianctl set-mtu --help
    """


def main() -> None:
    try:
        applianctl(prog_name="applianctl")
    except OSError as error:
        sys.exit(f"error: {error.filename or 'input or output failed'}: {error.strerror}")
    except Exception as error:
        sys.exit(f"error: applianctl met an internal error: {error!r}")
