"""Runs one dnsmasq for each VRF that needs it, so that tenants share no lease and no cache. Every function blocks."""

import re
import socket
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

import appliance
from appliance.core import files
from appliance.core.errors import Refused, abridged
from appliance.core.logs import log
from appliance.features.dhcp import dnsmasq
from appliance.features.dhcp.plan import Plan
from appliance.linux import units

_UNIT = "appliance-dnsmasq"
_RESOLVER = Path("/etc/resolv.conf")
# This is built from dataplane/preload/confine.c. pip puts it into our package, and Debian among the libraries.
_LIBRARIES = [Path(each, "appliance-confine.so") for each in (*appliance.__path__, "/usr/lib/x86_64-linux-gnu")]


def _unit_of(vrf: str | None) -> str:
    return f"{_UNIT}@{vrf}" if vrf else _UNIT


def _environment(plan: Plan, indexes: Mapping[str, int]) -> str:
    names = [link.name for link in plan.links]
    # dnsmasq's sockets are bound to interfaces by index. With this comment, it restarts when one has been made anew.
    return f"""\
# Interfaces: {" ".join(str(indexes.get(name)) for name in filter(None, [plan.vrf, *names]))}
LD_PRELOAD={next((each for each in _LIBRARIES if each.exists()), _LIBRARIES[-1])}
CONFINE_VRF={plan.vrf or ""}
CONFINE_LINKS=" {" ".join(names)} "
"""


class Instances:
    def __init__(self, run_directory: Path) -> None:
        self._directory = run_directory
        self._kept: dict[str | None, tuple[Plan, str]] = {}

    def keep(self, plans: Mapping[str | None, Plan]) -> None:
        """Starts, restarts and stops the units. One whose files do not change is left alone."""
        indexes = {name: index for index, name in socket.if_nameindex()}
        # A tenant's dnsmasq would fail over and over until its VRF exists.
        wanted = {vrf: (x, _environment(x, indexes)) for vrf, x in plans.items() if vrf is None or vrf in indexes}
        for vrf in {None, *units.instances(self._directory, _UNIT), *wanted}:
            config, environment = (self._directory / f"{_unit_of(vrf)}.{suffix}" for suffix in ("conf", "env"))
            try:
                if vrf not in wanted:
                    units.keep(config, None)
                    files.remove(environment)
                elif wanted[vrf] != self._kept.get(vrf) or not config.exists():
                    plan, text = wanted[vrf]
                    if is_new := not environment.exists() or environment.read_text() != text:
                        files.StagedFile(environment, text).commit()
                    units.keep(config, dnsmasq.config_file(plan), must_restart=is_new)
            except (Refused, OSError) as error:
                log.warning("cannot set up a service", unit=_unit_of(vrf), reason=error)
                wanted.pop(vrf, None)
        self._kept = wanted


def erase_leases(vrfs: Collection[str]) -> None:
    units.erase_state([*map(_unit_of, sorted(vrfs))])


def faults(plans: Mapping[str | None, Plan]) -> Iterator[str]:
    def section(vrfs: Collection[str | None]) -> str:
        links = [link for vrf in vrfs for link in plans[vrf].links]
        return "dhcp" if any(x.dhcp for x in links) else "dns" if any(x.forwards_dns for x in links) else "dhcpv6"

    if plans and (fault := units.why_not_installed("dnsmasq")):
        yield f"{section(plans)}: {fault}"
        return
    by_unit = {_unit_of(vrf): vrf for vrf in plans}
    dead = [by_unit[unit] for unit in units.inactive(list(by_unit))]
    if None in dead:
        yield f'{section([None])}: dnsmasq is not running; see "systemctl status {_UNIT}"'
    if tenants := [*filter(None, dead)]:
        cure = f'see "systemctl status {_unit_of(tenants[0])}"'
        yield f"{section(tenants)}: dnsmasq is not running for {abridged(tenants)}; {cure}"


def warnings(plans: Mapping[str | None, Plan]) -> Iterator[str]:
    lacking = [link.name for plan in plans.values() if plan.needs_resolver for link in plan.links if link.forwards_dns]
    with suppress(OSError):
        if re.search(r"(?m)^nameserver\s", _RESOLVER.read_text(errors="replace")):
            return
    if lacking:
        yield f'dns: there is no name server to ask for the hosts on {abridged(lacking)}; add "servers:"'
