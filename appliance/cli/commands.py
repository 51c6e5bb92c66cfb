"""The tree of commands, from which help, completion and the manual pages are made."""

import gc
import sys
from collections import UserDict
from importlib import import_module
from pathlib import Path
from typing import Any

import click

from appliance import VERSION, locations
from appliance.cli import frame

# Each command's module, in the order of the help.
_MODULES = {
    "status": "showing",
    "links": "showing",
    "peers": "peers",
    "routes": "showing",
    "groups": "showing",
    "flows": "flows",
    "leases": "flows",
    "counters": "showing",
    "top": "top",
    "events": "events",
    "diagnose": "examining",
    "doctor": "examining",
    "selftest": "examining",
    "trace": "tapping",
    "capture": "tapping",
    "set-mtu": "changing",
    "set-mode": "changing",
    "config": "configuring",
    "confirm": "changing",
    "drain": "handover",
    "undrain": "handover",
    "takeover": "handover",
    "setup": "setup",
    "support-bundle": "bundle",
    "version": "system",
    "upgrade": "system",
    "install": "system",
    "factory-reset": "system",
}


class _Commands(UserDict[str, Any]):
    """Imports only the command that is asked for, since importing takes most of a command's time."""

    def __getitem__(self, name: str) -> Any:
        return getattr(import_module(f"appliance.cli.{self.data[name]}"), name.replace("-", "_"))


@click.group(cls=frame.Group, commands=_Commands(_MODULES), context_settings={"help_option_names": ["-h", "--help"]})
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
    gc.freeze()  # What is imported by now lives to the end, so the collector need not search it then.
    try:
        applianctl(prog_name="applianctl")
    except OSError as error:
        sys.exit(f"error: {error.filename or 'input or output failed'}: {error.strerror}")
    except Exception as error:
        sys.exit(f"error: applianctl met an internal error: {error!r}")
