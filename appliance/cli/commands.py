"""Defines applianctl's tree of commands. The help, the completion and the manual pages are made from it."""

import gc
import sys
from collections import UserDict
from importlib import import_module
from pathlib import Path
from typing import Any

import click

from appliance import VERSION
from appliance.cli import frame
from appliance.core import locations
from appliance.features import FEATURES

# This lists the commands of each module in this folder, in the order of the help. The features' commands follow them.
_OWN = {
    "status": ("status",),
    "show": ("links", "routes", "counters"),
    "peers": ("peers",),
    "top": ("top",),
    "drops": ("drops",),
    "events": ("events",),
    "diagnose": ("diagnose", "doctor", "selftest"),
    "capture": ("trace", "capture"),
    "set": ("set-mtu", "set-mode", "confirm"),
    "config": ("config",),
    "setup": ("setup",),
    "support_bundle": ("support-bundle",),
    "system": ("version", "upgrade", "install", "factory-reset"),
}
_MODULES = {command: f"appliance.cli.{module}" for module, commands in _OWN.items() for command in commands} | {
    command: f"appliance.features.{feature}.commands" for feature, commands in FEATURES.items() for command in commands
}


class _Commands(UserDict[str, Any]):
    """Imports only the command that is asked for, since importing takes most of a command's time."""

    def __getitem__(self, name: str) -> Any:
        return getattr(import_module(self.data[name]), name.replace("-", "_"))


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

    Members of the group "appliance" may look; root and admins may change. The exit status is 0 if done, 1 if failed or
    refused, and 2 for bad usage.

    \b
    Examples:
      applianctl status
      applianctl set-mtu --help
    """


def main() -> None:
    gc.freeze()  # What has been imported so far lives until the exit, so the garbage collector need not search it.
    try:
        applianctl(prog_name="applianctl")
    except OSError as error:
        sys.exit(f"error: {error.filename or 'input or output failed'}: {error.strerror}")
    except Exception as error:
        sys.exit(f"error: applianctl met an internal error: {error!r}")
