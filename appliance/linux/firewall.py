"""The host firewall. It judges only what reaches Linux through a twin; forwarded traffic never does."""

from collections.abc import Collection

from nftables import Nftables

from appliance.config.model import Config
from appliance.errors import Refused

# Adding the table first lets one transaction replace it whether or not it exists.
_RULESET = """
add table inet appliance
delete table inet appliance
table inet appliance {
    set twins { type ifname; %s }
    chain input {
        type filter hook input priority filter; policy accept;
        iifname != @twins accept
        meta l4proto { icmp, ipv6-icmp, igmp } accept
        ct state established,related accept
        %s
        counter drop
    }
    chain forward {
        type filter hook forward priority filter; policy accept;
        iifname @twins counter drop
        oifname @twins counter drop
    }
}
"""


def openings(config: Config) -> str:
    """Metrics may be asked for from the link that has their address, and from no other."""
    if not (metrics := config.metrics):
        return ""
    match = f"{'ip' if metrics.address.version == 4 else 'ip6'} daddr {metrics.address}"
    ports = ", ".join(map(str, metrics.ports))
    holders = (twin for twin in config.twinned if metrics.address in (own.ip for own in twin.addresses))
    return "\n".join(
        f'iifname "{twin.name}" {match} tcp dport {{ {ports} }} accept' for twin in holders if not twin.vrf
    )


def protect(twins: Collection[str], opened: str = "") -> None:
    names = ", ".join(f'"{name}"' for name in sorted(twins))
    status, _, error = Nftables().cmd(_RULESET % (f"elements = {{ {names} }};" if twins else "", opened))
    if status:
        raise Refused(f"nftables refused the host firewall: {error.strip().splitlines()[0]}")
