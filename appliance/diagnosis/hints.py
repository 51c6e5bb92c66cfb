"""Turns hints into findings. A hint is the dataplane's record that a host sent a packet which suggests a mistake.

A hint counts only if the same packet would still be wrong under the present config.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from appliance.core.addresses import IPAddress
from appliance.core.findings import About, Cause, Finding
from appliance.diagnosis.host_routes import HostRoute
from appliance.diagnosis.hosts import admit_icmp, mtu_from_fragment, too_large
from appliance.diagnosis.links import LinkFacts

# A host is ignoring ICMP too-big once it has been sent one in this many separate seconds. A host that obeys needs only
# one, and the packets that it had already sent cause more only for a moment.
IGNORED_AFTER = 3


@dataclass(frozen=True, slots=True)
class Hint:
    type: str  # as the dataplane names it
    link: LinkFacts  # the link that the packet arrived on
    host_route: HostRoute  # the route back to its sender
    size: int
    ages: tuple[float, ...]  # how many seconds ago it happened, for the last few times, latest first
    destination: IPAddress | None = None
    destination_mtu: int | None = None


def check_hints(hints: Iterable[Hint], within: float) -> Iterator[Finding]:
    """Yields one finding for each host and cause, from the hints of the last `within` seconds."""
    told = set()
    for hint in sorted(hints, key=lambda each: (each.host_route.address.version, each.host_route.address, each.ages)):
        finding = _check_hint(hint, [age for age in hint.ages if age <= within])
        if finding and (key := (finding.subject, hint.host_route.vrf, finding.cause)) not in told:
            told.add(key)
            yield finding


def _check_hint(hint: Hint, ages: list[float]) -> Finding | None:
    if not ages:
        return None
    link, host_route, size = hint.link, hint.host_route, hint.size
    about, ago = About(str(host_route.address)), f"{ages[0]:.0f} s ago"
    leads_back = host_route.link == (link.bridge or link.name)
    match hint.type:
        # A host behind a router may rightly have a larger MTU, so only hosts on the link count.
        case "large_mss" if size > link.mtu and leads_back and host_route.is_on_link:
            return too_large(about, f"its TCP asked for packets of {size} bytes {ago}", size, link)
        case "large_packet" if size > link.mtu and leads_back and host_route.is_on_link:
            return too_large(about, f"it sent {size} bytes in one packet {ago}", mtu_from_fragment(size), link)
        case "too_big" if len(ages) >= IGNORED_AFTER and size > (hint.destination_mtu or 0):
            text = f"it keeps sending {size} bytes to {hint.destination} although it was sent ICMP too-big, last {ago}"
            return about.problem("ICMP", Cause.ICMP_FILTERED, text, admit_icmp(host_route.address))
        case "reverse_path" if link.is_strict and not leads_back:
            route = f"the route to it leads to {host_route.link}" if host_route.link else "no route leads to it"
            text = f"its packets arrive on {link.name}, last {ago}, but {route}, so they are dropped"
            cure = f'correct its address or the route, or set "reverse_path: off" on {link.bridge or link.name}'
            return about.problem("source", Cause.REVERSE_PATH, text, cure)
    return None
