"""The commands. Exit status: 0 done, 1 failed or refused, 2 bad usage."""

import functools
import json
import sys
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from appliance import VERSION, locations
from appliance.cli import client
from appliance.errors import Refused

type Command = Callable[..., Any]

_JSON = "appliance.json"


def _note_json(context: click.Context, _: click.Parameter, given: bool) -> None:
    if given:
        context.meta[_JSON] = True


# Every level takes it, so it may stand anywhere on the line.
_json_option = click.option("--json", is_flag=True, expose_value=False, callback=_note_json, help="Print JSON.")


def _call(method: str, **parameters: str | None) -> Any:
    return client.call(click.get_current_context().find_root().params["socket"], method, **parameters)


def _prints(view: str, *, changes: bool = False) -> Callable[[Command], Command]:
    """Prints a command's result as JSON or through the function of that name in `views`, and reports refusals."""

    def decorate(command: Command) -> Command:
        @_json_option
        @functools.wraps(command)
        def run(**arguments: Any) -> None:
            as_json = _JSON in click.get_current_context().meta
            try:
                result = command(**arguments)
            except Refused as refusal:
                _report(refusal, as_json, {"changed": False} if changes else {})
                sys.exit(1)
            if as_json:
                click.echo(json.dumps(result, indent=2))
            else:
                from appliance.cli import views

                getattr(views, view)(result)
            if view == "status" and result["health"] != "ok":
                sys.exit(1)

        return run

    return decorate


def _report(refusal: Refused, as_json: bool, extra: dict[str, Any]) -> None:
    mistakes = refusal.mistakes if isinstance(refusal, client.Rejected) else []
    if as_json:
        click.echo(json.dumps({"error": refusal.message, "hint": refusal.hint, "mistakes": mistakes} | extra, indent=2))
    click.echo(refusal.message if mistakes else f"{click.style('error:', fg='red')} {refusal.message}", err=True)
    if refusal.hint:
        click.echo(f"hint: {refusal.hint}", err=True)


def _read(file: str) -> tuple[str, str]:
    """The text, and the file's name for messages."""
    from appliance.config import document, store

    if file == "-":
        return document.decode(sys.stdin.buffer.read(document.MAX_FILE_SIZE + 1), "stdin"), "stdin"
    return store.read_text(Path(file)), file


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@_json_option
@click.option(
    "--socket",
    type=Path,
    metavar="PATH",
    default=locations.RUN_DIRECTORY / locations.CONTROL_SOCKET,
    help="The control socket of applianced.",
)
@click.version_option(VERSION, message="%(version)s")
def applianctl(**_: Any) -> None:
    """Shows and changes the gateway between Ethernet and IP over InfiniBand."""


@applianctl.command()
@_prints("status")
def status() -> Any:
    """Show the gateway's health. Exits 0 only if it is ok."""
    try:
        return _call("GetStatus")
    except Refused as refusal:
        return {"health": "down", "problems": [str(refusal)], "warnings": [], "links": []}


@applianctl.command()
@_prints("links")
def links() -> Any:
    """Show each link and its port."""
    return _call("ListLinks")


@applianctl.command()
@click.argument("target", required=False)
@_prints("peers")
def peers(target: str | None) -> Any:
    """Show each InfiniBand peer's mode, MTU and MSS, and why.

    TARGET narrows the list to a link, an IP address, a prefix, a GUID or a 20-byte address.

    \b
        applianctl peers 198.51.100.0/28
    """
    return _call("ListPeers", target=target)


@applianctl.command()
@_prints("routes")
def routes() -> Any:
    """Show the routes by which packets are forwarded."""
    return _call("ListRoutes")


@applianctl.command()
@_prints("counters")
def counters() -> Any:
    """Show traffic, drops and events.

    Counters at zero appear only with --json.
    """
    return _call("GetCounters")


# A negative number is a wrong MTU, not an unknown option.
@applianctl.command("set-mtu", context_settings={"ignore_unknown_options": True})
@click.argument("target")
@click.argument("mtu", metavar="MTU|auto")
@_prints("change", changes=True)
def set_mtu(target: str, mtu: str) -> Any:
    """Set the MTU of a link or of hosts, live and saved.

    TARGET is a link, an IP address, a prefix, a GUID or a 20-byte address. The TCP MSS follows the MTU.

    \b
        applianctl set-mtu eth0 9000
        applianctl set-mtu 198.51.100.11 1500
        applianctl set-mtu 0x0002c90300a1b2c3 auto
    """
    return _call("SetMtu", target=target, mtu=mtu)


@applianctl.command("set-mode")
@click.argument("target")
@click.argument("mode", metavar="auto|connected|datagram")
@_prints("change", changes=True)
def set_mode(target: str, mode: str) -> Any:
    """Set how we send to InfiniBand peers, live and saved.

    TARGET is a link, an IP address, a prefix, a GUID or a 20-byte address. cm and ud are accepted too.

    \b
        applianctl set-mode 198.51.100.12 datagram
        applianctl set-mode ib0 auto
    """
    return _call("SetMode", target=target, mode=mode)


@applianctl.group()
@_json_option
def config() -> None:
    """Show, check or apply the config."""


@config.command()
@_prints("config")
def show() -> Any:
    """Print the running config."""
    return _call("GetConfig")


@config.command()
@click.argument("file")
@_prints("checked")
def check(file: str) -> Any:
    """Report every mistake in FILE.

    Needs no daemon and no hardware. With - as FILE, reads standard input.
    """
    from appliance.config.document import InvalidConfig
    from appliance.config.reader import read_config

    text, name = _read(file)
    try:
        found = read_config(text, name)
    except InvalidConfig as invalid:
        raise client.Rejected(invalid.message, None, [asdict(each) for each in invalid.mistakes]) from None
    names = [link.name for link in found.links]
    return {"valid": True, "file": name, "links": names, "rules": len(found.rules), "routes": len(found.routes)}


@config.command()
@click.argument("file")
@_prints("applied", changes=True)
def apply(file: str) -> Any:
    """Run FILE and save it as the config.

    If any of it fails, nothing changes. With - as FILE, reads standard input.
    """
    text, name = _read(file)
    return _call("ApplyConfig", text=text, file=name)


def main() -> None:
    try:
        applianctl(prog_name="applianctl")
    except Exception as error:
        sys.exit(f"error: applianctl met an internal error: {error!r}")
