"""Provides the commands `drain`, `undrain` and `takeover`, and the lines about roles in `applianctl status`."""

from collections.abc import Iterator
from typing import Any

import click

from appliance.cli import frame, layout
from appliance.cli.set import closing_lines
from appliance.core.limits import SHARE_COUNT
from appliance.core.varlink import Json

_MOST_SCOPED = 8


def _role(gateway: Json) -> str:
    shares = gateway["shares"]
    return str(gateway["role"]) + ("" if shares is None else f" with {len(shares)} of {SHARE_COUNT} shares")


def _addresses(addresses: list[str]) -> str:
    """Hundreds of tenants would fill the screen, so their addresses are only counted."""
    plain = [each for each in addresses if "%" not in each]
    scoped = len(addresses) - len(plain)
    return ", ".join(addresses) if scoped <= _MOST_SCOPED else f"{', '.join(plain)} and {scoped} more"


def role_lines(groups: list[Json]) -> Iterator[str]:
    for group in groups:
        others = "; ".join(f"{each['name']} ({each['address']}) is {_role(each)}" for each in group["partners"])
        text = f"{_role(group)} for {_addresses(group['addresses'])}; {others or 'no partner is heard'}."
        yield from layout.hanging(f"Group {group['id']}: ", text)


def status_lines(status: Json) -> Iterator[str]:
    yield from role_lines(status.get("redundancy", []))
    if sessions := status.get("sessions"):
        states = ", ".join(f"{each['name']} ({each['state']})" for each in sessions["partners"])
        text = f"shared with {states or 'nobody'}." if sessions["has_key"] else "not carried, since there is no key."
        yield from layout.hanging("Sessions: ", text)


def _lines(result: Json, done: str, needless: str) -> Iterator[str]:
    yield from role_lines(result["groups"])
    yield from layout.fields((layout.state("warning"), each) for each in result["warnings"])
    if not result["warnings"]:
        yield from layout.fold(done if result["changed"] else needless, layout.width())


def _has_warnings(result: Json) -> bool:
    return bool(result["warnings"])


@click.command()
@click.option("--force", is_flag=True, help="Even if no partner is ready to take over, or has the sessions.")
@frame.prints(
    lambda result: _lines(
        result, 'Drained, also after a reboot, until "applianctl undrain".', "It was drained already."
    ),
    fails=_has_warnings,
    changes=True,
)
def drain(force: bool) -> Any:
    """Hand the virtual addresses to the partner.

    For maintenance. With a key, it first waits until the partners have the sessions. It returns once a partner has the
    addresses and our connections are closed.

    \b
    Example:
      applianctl drain
    """
    return frame.call("Drain", force=force, user=frame.user())


@click.command()
@frame.prints(
    lambda result: _lines(result, "In service. The higher priority becomes master.", "It was not drained."),
    fails=_has_warnings,
    changes=True,
)
def undrain() -> Any:
    """Put a drained gateway back into service.

    Returns once it could take over. With the higher priority, it does so after the group's failback time.

    \b
    Example:
      applianctl undrain
    """
    return frame.call("Undrain", user=frame.user())


@click.command()
@frame.changes(
    lambda result: [*role_lines(result["groups"]), *closing_lines(result, "Saved.", "No group is on standby.")]
)
def takeover(options: Json) -> Any:
    """End standby: claim and announce the virtual addresses.

    Refuses while another host answers for one of them.

    \b
    Examples:
      applianctl takeover --dry-run
      applianctl takeover --confirm-within 300
    """
    return frame.call("Takeover", **options)
