"""Tells a backup where the leases are, and how restored ones join those that the gateway has given since."""

from appliance.core.backups import ServiceState
from appliance.features.dhcp import leases


def _merge(own: bytes, restored: bytes) -> bytes:
    """A host may be using one of the gateway's own leases, so those win for their addresses and their clients."""
    kept, taken = [], set[bytes]()
    for line in (own + b"\n" + restored).splitlines():
        if len(words := line.split()) == 5:
            _, mac, address, _, identifier = words
            claims = {address, mac if identifier == b"*" else identifier}
            if taken.isdisjoint(claims):
                kept.append(line + b"\n")
                taken |= claims
    return b"".join(kept)


STATE = ServiceState(
    "dhcp", leases.DIRECTORY, r"(vrfs/[\w.-]{1,15}/)?leases", "appliance-dnsmasq", "appliance-dnsmasq*.service", _merge
)
