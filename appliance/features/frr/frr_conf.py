"""Writes FRR's config from the sections `bgp` and `frr`."""

import re
from collections.abc import Iterator

from appliance.config.model import MAX_NEXT_HOPS, Config, EthernetConfig
from appliance.core.addresses import IPNetwork
from appliance.core.limits import MAX_ROUTES
from appliance.features.frr.config import BGP, FRR, BgpConfig

_ALWAYS = "zebra", "mgmtd", "staticd"
_STARTED_BY = {
    "bgpd": r"router bgp\b",
    "ospfd": r"router ospf\b",
    "ospf6d": r"router ospf6\b",
    "bfdd": r"[^!#\n]*\bbfd\b",
}


def config_file(config: Config, included: str = "") -> str | None:
    """Returns the text of FRR's config, or None if FRR is not needed. `included` is the text of the site's file.

    The first line tells the script run-frr which daemons to start.
    """
    bgp = BGP.of(config)
    if not (bgp or FRR.of(config)):
        return None
    # Do not turn off zebra's next-hop objects. It needs them to give Linux an IPv4 route through an IPv6 router.
    lines = ["log syslog informational", *(_bgp(config, bgp) if bgp else ())]
    if _needs("ospf6d", included):
        lines += _ospf6(config)
    text = "\n".join([*lines, included.rstrip()]).rstrip()
    daemons = [name for name in _STARTED_BY if _needs(name, text)]
    return f"! daemons: {' '.join([*_ALWAYS, *daemons])}\n{text}\n"


def _needs(daemon: str, text: str) -> bool:
    return bool(re.search(rf"^\s*{_STARTED_BY[daemon]}", text, re.MULTILINE))


def _ospf6(config: Config) -> Iterator[str]:
    """Turns off OSPFv3's MTU check on InfiniBand links and bridges.

    The dataplane shows each neighbour an MTU that suits it, but ospf6d also refuses a neighbour whose MTU is smaller
    than its own. Setting "ifmtu" would not help, because ospf6d aborts when it has to send an LSA larger than that.
    """
    for name in frr.links if (frr := FRR.of(config)) else ():
        if not isinstance(config.link(name), EthernetConfig):
            yield from (f"interface {name}", " ipv6 ospf6 mtu-ignore", "exit")


def _subnets(config: Config, version: int, names: tuple[str, ...] | None = None) -> list[IPNetwork]:
    links = (link for link in config.twinned if link.vrf is None and (names is None or link.name in names))
    found = (own.network for link in links for own in link.addresses if own.version == version)
    return [subnet for subnet in dict.fromkeys(found) if not subnet.is_link_local]


def _filters(config: Config, bgp: BgpConfig, version: int) -> Iterator[str]:
    """Yields prefix lists that announce only our own subnets, and accept no route into any of them."""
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
    # Without this, a neighbour would keep our routes for two minutes after we have gone.
    yield " bgp graceful-restart restart-time 0"
    for each in bgp.neighbours:
        settings = f"remote-as {each.number}", *["bfd"] * each.uses_bfd, "timers 3 9", "timers connect 10"
        yield from (f" neighbor {each.address} {setting}" for setting in settings)
    for version in versions:
        yield f" address-family ipv{version} unicast"
        # FRR announces a subnet only while Linux has it on a twin with carrier.
        yield from (f"  network {subnet}" for subnet in _subnets(config, version, bgp.announce))
        settings = "activate", "prefix-list appliance-in in", "prefix-list appliance-out out"
        for address in (each.address for each in bgp.neighbours if each.address.version == version):
            yield from (f"  neighbor {address} {setting}" for setting in settings)
            yield f"  neighbor {address} maximum-prefix {MAX_ROUTES} restart 5"
        yield f"  maximum-paths {MAX_NEXT_HOPS}"
        yield " exit-address-family"
    yield "exit"
