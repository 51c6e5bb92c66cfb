"""The commands `version`, `upgrade`, `install` and `factory-reset`. They work while both services are down."""

import os
import platform
import sys
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from appliance import VERSION
from appliance.cli import frame, layout
from appliance.cli.status import read_status
from appliance.core.errors import Refused
from appliance.core.text import plain
from appliance.core.varlink import Json
from appliance.system import image, slots

_yes = click.option("-y", "--yes", is_flag=True, help="Do not ask.")


def _require_consent(yes: bool, *lines: str) -> None:
    if yes:
        return
    if not sys.stdin.isatty():
        raise Refused(lines[0].rstrip(":."), "run it on a terminal, or add --yes")
    frame.echo(lines, err=True)
    if click.prompt('Type "yes" to go on', default="", show_default=False, err=True).strip().lower() != "yes":
        raise Refused("nothing has changed")


def _reboot() -> None:
    """Reboots in two seconds, so that the command's output still reaches an ssh client."""
    from appliance.core.programs import run

    run("systemd-run", "--on-active=2", "--timer-property=AccuracySec=100ms", "systemctl", "reboot")


def _version_lines(result: Json) -> Iterator[str]:
    yield from layout.fields((name.capitalize(), result[name]) for name in ("version", "build", "kernel", "form"))
    if result["slots"]:
        yield ""
        rows = [(each["slot"], each["state"], each["build"]) for each in result["slots"]]
        yield from layout.table(("SLOT", "STATE", "BUILD"), rows)
    for slot in result["slots"]:
        if slot["failure"]:
            yield from layout.hanging(f"Slot {slot['slot']}: ", f"rolled back, because {slot['failure']}")


@click.command()
@frame.prints(_version_lines)
def version() -> Any:
    """Show the version, and what each slot holds.

    \b
    Example:
      applianctl version
    """
    form = "memory" if image.runs_from_memory() else "disk" if image.is_image() else "package"
    return {
        "version": VERSION,
        "build": image.build(),
        "kernel": platform.release(),
        "form": form,
        # Only root may read the boot loader's variables.
        "slots": read_status().get("slots", []) if form == "disk" and os.geteuid() else slots.describe(),
    }


def _upgrade_lines(result: Json) -> Iterator[str]:
    build, slot = result["build"] or "the earlier system", result["slot"]
    if result["dry_run"]:
        yield f"Slot {slot} would be tried, with {build}. Nothing has changed."
        return
    yield f"Slot {slot} holds {build}."
    yield "Rebooting into it." if result["reboots"] else "The next reboot tries it."
    yield "If it does not become healthy, the present system returns by itself."


@click.command()
@click.argument("bundle", type=click.Path(readable=False, path_type=Path), required=False)
@click.option("--undo", is_flag=True, help="Go back to the system before the last upgrade.")
@click.option("--no-reboot", is_flag=True, help="Leave the reboot to you.")
@click.option("-n", "--dry-run", is_flag=True, help="Check the signature, and change nothing.")
@frame.prints(_upgrade_lines, changes=True)
def upgrade(bundle: Path | None, undo: bool, no_reboot: bool, dry_run: bool) -> Any:
    """Install a signed BUNDLE, and reboot into it.

    It goes into the spare slot, which is booted once. Unless its services become healthy, the present system returns
    by itself. The config, password, keys and logs stay.

    \b
    Examples:
      applianctl upgrade /var/tmp/appliance.raucb
      applianctl upgrade --undo
    """
    from appliance.system import upgrade as steps

    if undo == (bundle is not None):
        raise click.UsageError("give either a BUNDLE or --undo")
    spare = steps.spare_slot("upgrade")
    frame.require_root()
    build = steps.check_bundle(bundle) if bundle else steps.previous_build(spare)
    if not dry_run:
        if bundle:
            frame.echo([f"Writing {plain(build or '')} to slot {spare}..."] * sys.stderr.isatty(), err=True)
            steps.write_spare(bundle, spare)
        steps.try_next(spare, build, read_status())
        frame.record(f"upgrade to {build or 'the earlier system'}")
        if not no_reboot:
            _reboot()
    return {
        "changed": not dry_run,
        "dry_run": dry_run,
        "slot": spare,
        "build": build,
        "reboots": not (dry_run or no_reboot),
    }


def _install_lines(result: Json) -> Iterator[str]:
    yield f"Installed on {result['path']}. Power off, remove the stick or the ISO, and start."
    if result["boot_entry_problem"]:
        yield "Choose that disk in the firmware's boot menu."
        yield from layout.hanging("It got no entry there: ", plain(result["boot_entry_problem"]))
    else:
        yield "That disk is now first in the firmware's boot menu."


@click.command()
@click.argument("disk", type=click.Path(readable=False, path_type=Path))
@_yes
@frame.prints(_install_lines, changes=True)
def install(disk: Path, yes: bool) -> Any:
    """Erase DISK, and put this system on it.

    The config with its history, the host name, the password, the ssh keys and any extensions come along. Under UEFI,
    the disk becomes the first entry of the firmware's boot menu.

    \b
    Example:
      applianctl install /dev/nvme0n1
    """
    from appliance.system import install as steps

    image.require_image("install", "boot the image from a stick")
    frame.require_root()
    target = steps.examine(disk)
    what = ", ".join(filter(None, (target.model and plain(target.model.strip()), f"{target.bytes / 1e9:.1f} GB")))
    _require_consent(
        yes,
        f"This erases all of {target.path} ({what}):",
        *(f"  {plain(each)}" for each in target.contents or ["no partitions"]),
    )
    frame.record(f"install on {target.path}")
    return {"changed": True, **asdict(target), "boot_entry_problem": steps.install(target)}


@click.command("factory-reset")
@_yes
@frame.prints(lambda _: ["Rebooting. The gateway comes back with no config, password or keys."], changes=True)
def factory_reset(yes: bool) -> Any:
    """Erase the config, password, keys and logs, and reboot.

    The system stays at its version. A cidata volume or credentials are then read anew. With neither, only the console
    reaches the gateway.

    \b
    Example:
      applianctl factory-reset
    """
    from appliance.system.reset import order_reset

    slots.require_running("factory-reset")
    frame.require_root()
    _require_consent(yes, "This erases the config, its history, the password, all keys, logs and extensions.")
    frame.record("factory reset")
    order_reset()
    _reboot()
    return {"changed": True}
