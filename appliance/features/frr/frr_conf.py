"""Writes FRR's config from the sections `bgp` and `frr`."""

import re
from collections.abc import Iterator

from appliance.config.model import Config, EthernetConfig
from appliance.features.frr import bgp_conf
from appliance.features.frr.config import BGP, FRR

_ALWAYS = "zebra", "mgmtd", "staticd"
_STARTED_BY = {
    "bgpd": r"router bgp\b",
    "ospfd": r"router ospf\b",
    "ospf6d": r"router ospf6\b",
    "bfdd": r"[^!#\n]*\bbfd\b",
}


def config_file(config: Config, included: str = "", is_inactive: bool = False) -> str | None:
    """Returns the text of FRR's config, or None if FRR is not needed. `included` is the text of the site's file.

    The first line tells the script run-frr which daemons to start.
    """
    bgp = BGP.of(config)
    if not (bgp or FRR.of(config)):
        return None
    # Do not turn off zebra's next-hop objects. It needs them to give Linux an IPv4 route through an IPv6 router.
    lines = ["log syslog informational", *(bgp_conf.lines(config, bgp, is_inactive) if bgp else ())]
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
