"""FRR's config, for `bgp` and `frr`, and what its BGP daemon says of its neighbours."""

import json
import re
import socket
from collections.abc import Iterable, Iterator
from contextlib import suppress
from ipaddress import IPv6Address
from pathlib import Path
from typing import Any

from appliance.addresses import IPNetwork
from appliance.config import store
from appliance.config.model import MAX_NEXT_HOPS, BgpConfig, Config, EthernetConfig
from appliance.errors import Refused

BGP_SOCKET = Path("/run/frr/bgpd.vty")

_PATIENCE = 2
_MOST_ROUTES = 200_000  # of a family, in the dataplane
_ALWAYS = "zebra", "mgmtd", "staticd"
_STARTED_BY = {
    "bgpd": r"router bgp\b",
    "ospfd": r"router ospf\b",
    "ospf6d": r"router ospf6\b",
    "bfdd": r"[^!#\n]*\bbfd\b",
}


def config_file(config: Config, included: str = "") -> str | None:
    """Its first line tells run-frr which daemons it needs. None if there is no work for them."""
    if not (config.bgp or config.frr):
        return None
    # zebra must keep its next-hop objects, since only in those does it give Linux an IPv4 route's IPv6 router.
    lines = ["log syslog informational", *(_bgp(config, config.bgp) if config.bgp else ())]
    if _needs("ospf6d", included):
        lines += _ospf6(config)
    text = "\n".join([*lines, included.rstrip()]).rstrip()
    daemons = [name for name in _STARTED_BY if _needs(name, text)]
    return f"! daemons: {' '.join([*_ALWAYS, *daemons])}\n{text}\n"


def _needs(daemon: str, text: str) -> bool:
    return bool(re.search(rf"^\s*{_STARTED_BY[daemon]}", text, re.MULTILINE))


def _ospf6(config: Config) -> Iterator[str]:
    """The dataplane tells each neighbour an MTU that suits it, but ospf6d also refuses one whose own is smaller.

    Its "ifmtu" would be no cure, since it aborts when it has to send an LSA that is larger than that.
    """
    for name in config.frr.links if config.frr else ():
        if not isinstance(config.link(name), EthernetConfig):
            yield from (f"interface {name}", " ipv6 ospf6 mtu-ignore", "exit")


def included_text(config: Config) -> str:
    return store.read_text(Path(config.frr.include)) if config.frr else ""


def only_dialled(config: Config) -> list[str]:
    """The neighbours that the site's file names by a link-local address, and that must not open the session.

    On a connection that it has accepted from one of those, FRR 10.3 takes every next hop for unreachable.
    """
    try:
        text = included_text(config)
    except Refused:  # Routing reports that.
        return []
    passive = set(re.findall(r"^\s*neighbor\s+(\S+)\s+passive\b", text, re.MULTILINE))
    members = re.findall(r"^\s*neighbor\s+(\S+)\s+peer-group[ \t]+(\S+)", text, re.MULTILINE)
    passive |= {name for name, group in members if group in passive}
    named = set(re.findall(r"^\s*neighbor\s+([0-9A-Fa-f:]+)\s", text, re.MULTILINE))
    return [str(each) for each in sorted(_link_local(named) - _link_local(passive))]


def _link_local(names: Iterable[str]) -> set[IPv6Address]:
    found = set()
    for name in names:
        with suppress(ValueError):  # It names an interface or a group.
            found.add(IPv6Address(name))
    return {address for address in found if address.is_link_local}


def _subnets(config: Config, version: int, names: tuple[str, ...] | None = None) -> list[IPNetwork]:
    links = (link for link in config.twinned if link.vrf is None and (names is None or link.name in names))
    found = (own.network for link in links for own in link.addresses if own.version == version)
    return [subnet for subnet in dict.fromkeys(found) if not subnet.is_link_local]


def _filters(config: Config, bgp: BgpConfig, version: int) -> Iterator[str]:
    """We pass on nobody's routes, and believe nobody about our own subnets."""
    ip, longest = ("ip", 32) if version == 4 else ("ipv6", 128)
    ours = [f"{each} le {longest}" if each.prefixlen < longest else each for each in _subnets(config, version)]
    rules = {
        "in": [*(f"deny {each}" for each in ours), "permit any"],
        "out": [*(f"permit {each}" for each in _subnets(config, version, bgp.announce)), "deny any"],
    }
    for way, (*first, last) in rules.items():
        # The numbers leave room for a site's own entries before each of ours.
        yield from (f"{ip} prefix-list appliance-{way} seq {1000 + 10 * n} {rule}" for n, rule in enumerate(first))
        yield f"{ip} prefix-list appliance-{way} seq 1000000 {last}"


def _bgp(config: Config, bgp: BgpConfig) -> Iterator[str]:
    versions = sorted({each.address.version for each in bgp.neighbours})
    for version in versions:
        yield from _filters(config, bgp, version)
    yield f"router bgp {bgp.number}"
    yield f" bgp router-id {bgp.router_id}"
    yield " bgp log-neighbor-changes"
    yield " no bgp default ipv4-unicast"
    yield " bgp bestpath as-path multipath-relax"
    # Or a neighbour would keep our routes for two minutes after we have gone.
    yield " bgp graceful-restart restart-time 0"
    for each in bgp.neighbours:
        settings = f"remote-as {each.number}", *["bfd"] * each.uses_bfd, "timers 3 9", "timers connect 10"
        yield from (f" neighbor {each.address} {setting}" for setting in settings)
    for version in versions:
        yield f" address-family ipv{version} unicast"
        # FRR announces one only while Linux has it on a twin with carrier.
        yield from (f"  network {subnet}" for subnet in _subnets(config, version, bgp.announce))
        settings = "activate", "prefix-list appliance-in in", "prefix-list appliance-out out"
        for address in (each.address for each in bgp.neighbours if each.address.version == version):
            yield from (f"  neighbor {address} {setting}" for setting in settings)
            yield f"  neighbor {address} maximum-prefix {_MOST_ROUTES} restart 5"
        yield f"  maximum-paths {MAX_NEXT_HOPS}"
        yield " exit-address-family"
    yield "exit"


def _ask(path: Path, command: str) -> Any:
    """As vtysh does, which takes far longer to start. An answer ends in three zeros and a status."""
    answer = b""
    with socket.socket(socket.AF_UNIX) as vty:
        vty.settimeout(_PATIENCE)
        vty.connect(str(path))
        vty.sendall(command.encode() + b"\0")
        while answer[-4:-1] != b"\0\0\0" and (more := vty.recv(65536)):
            answer += more
    return json.loads(answer[:-4])


def read_sessions(path: Path) -> list[dict[str, Any]]:
    """Raises OSError or ValueError unless the daemon answers."""
    sessions: dict[str, dict[str, Any]] = {}
    for family in _ask(path, "show bgp summary json").values():
        for address, peer in family.get("peers", {}).items():
            is_up = peer["state"] == "Established"
            session = sessions.setdefault(address, {"address": address, "learnt": 0, "announced": 0})
            session |= {
                "as": peer.get("remoteAs"),
                "state": peer["state"].lower(),
                "up_seconds": peer["peerUptimeMsec"] // 1000 if is_up else None,
                "learnt": session["learnt"] + peer.get("pfxRcd", 0),
                "announced": session["announced"] + peer.get("pfxSnt", 0),
            }
    return list(sessions.values())
