"""The command `setup`."""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

from appliance import features
from appliance.cli import frame
from appliance.cli.config import applied_lines
from appliance.cli.interview import Interview, SetupPart
from appliance.cli.starter import write_config
from appliance.core.errors import Refused
from appliance.core.varlink import Json
from appliance.system import image

_PARTS: list[type[SetupPart]] = features.collect("setup", "PART")


def _lines(result: Json) -> Iterator[str]:
    if "notes" in result:
        yield from applied_lines(result)
    elif result["file"]:
        yield f"Wrote {result['file']}. To run it: applianctl config apply {result['file']}"
    else:
        yield result["text"].removesuffix("\n")


def _read_hash(file: Path) -> str:
    from appliance.config.store import read_text
    from appliance.system import password

    image.require_image("--password-hash", "leave it out; this machine's own passwd sets its passwords")
    text = read_text(file)
    try:
        return password.parse_hash(text)
    except Refused as refusal:
        raise Refused(f"cannot take {file}: {refusal.message}", refusal.hint) from None


def _apply(text: str, options: Json, hashed: str | None) -> Any:
    """Applies the config, and sets the password only if that succeeds."""
    from appliance.system import password

    staged = password.stage(hashed) if hashed and not options["dry_run"] else None
    try:
        result = frame.call("ApplyConfig", text=text, file="setup", **options)
        if staged:
            staged.commit()
        return result
    finally:
        if staged:
            staged.discard()


@click.command()
@click.option("--ethernet", metavar="PORT", help="Its PCI address, MAC or kernel name.")
@click.option("--ethernet-mtu", metavar="MTU", help="By default 9000.")
@click.option(
    "--ethernet-address",
    metavar="ADDR",
    multiple=True,
    help="The gateway's address on Ethernet, like 192.0.2.1/24. May be repeated.",
)
@click.option("--infiniband", metavar="PORT", help="Its GUID, or device/port.")
@click.option("--pkey", metavar="P_KEY", help="The partition.")
@click.option(
    "--infiniband-address", metavar="ADDR", multiple=True, help="The gateway's address on InfiniBand. May be repeated."
)
@click.option("--bridge", is_flag=True, help="Both sides are in the Ethernet's subnet.")
@click.option("--router", metavar="ADDR", help="Where the default route leads.")
@click.option(
    "--mss",
    metavar="MODE",
    shell_complete=frame.complete_from("clamp", "translate", "off"),
    help="clamp, translate or off.",
)
@click.option(
    "--password-hash",
    type=click.Path(readable=False, path_type=Path),
    metavar="FILE",
    help='The console\'s password, as "openssl passwd -6" prints it.',
)
@click.option("-y", "--yes", is_flag=True, help="Ask nothing, and take the defaults.")
@click.option("-o", "--output", type=click.Path(), metavar="FILE", help="Write it to FILE, which must be new.")
@click.option("--apply", is_flag=True, help="Run and save it.")
@frame.changes(_lines)
def setup(options: Json, yes: bool, output: str | None, apply: bool, password_hash: Path | None, **given: Any) -> Any:
    """Make a first config from the ports and a few answers.

    On a terminal it asks for what the options leave open, and then whether to apply the config. Otherwise it takes
    the defaults and prints the config, unless --output or --apply is given. On the image, applying it also sets the
    console's password, if there is none or --password-hash is given.

    \b
    Examples:
      applianctl setup
      applianctl setup -y --bridge --ethernet-address 192.0.2.1/24 --apply
    """
    from appliance.config.reader import read_config
    from appliance.system import password, prompts

    if output and Path(output).exists():
        raise Refused(f"{output} exists already", "name a new file")
    hashed = _read_hash(password_hash) if password_hash else None
    lacked_password = image.is_image() and not password.is_set()
    found = frame.call("Survey")
    asks = sys.stdin.isatty() and not (yes or frame.wants_json())
    parts = [part() for part in _PARTS]
    answers = Interview(found, given, asks).hold(parts)
    text = write_config(
        answers, [part.section(answers) for part in parts], [part.suggestion(answers) for part in parts]
    )
    read_config(text, "setup")
    if output and not options["dry_run"]:
        Path(output).write_text(text)
    result = {"changed": False, "text": text, "file": None if options["dry_run"] else output, "found": found}
    if asks and not (output or apply) and sys.stdout.isatty():
        frame.echo(["", text], err=True)
        question = "Run it in place of the present config?" if found["links"] else "Run it now?"
        if not click.confirm(question, default=not found["links"], err=True):
            frame.echo(["Nothing has changed."], err=True)
            return None
        apply = True
    if not apply:
        if hashed:
            frame.tell("warning", "the password is set only with --apply")
        return result
    if asks and lacked_password and not (hashed or options["dry_run"]):
        frame.require_root()
        frame.echo(["", "Choose the password that the console will ask for."], err=True)
        hashed = prompts.ask_for_new_hash()
    # A gateway without a password runs setup for anyone. If setup was left open on a second console, it must stop
    # working once the owner has set a password.
    if lacked_password and password.is_set():
        raise Refused("the gateway has been given a password since setup began", "log in, and run setup again")
    return result | _apply(text, options, hashed)


# In the help, the features' options follow the last one that describes the gateway.
_place = [each.name for each in setup.params].index("password_hash")
setup.params[_place:_place] = [option for part in _PARTS for option in part.OPTIONS]
