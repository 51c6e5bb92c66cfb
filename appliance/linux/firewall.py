"""The host firewall. It judges only what reaches Linux through a twin; forwarded traffic never does."""

from collections.abc import Collection

from nftables import Nftables

from appliance.config.model import Config
from appliance.errors import Refused

# Adding the table first lets one transaction replace it whether or not it exists.
_REMOVAL = """
add table inet appliance
delete table inet appliance
"""
_RULESET = """
table inet appliance {
    set twins { type ifname; elements = { %(twins)s }; }
    chain prerouting {
        type filter hook prerouting priority raw; policy accept;
        iifname "mute*" iifname != @twins drop comment "the dataplane has its own copy"
    }
    chain input {
        type filter hook input priority filter; policy accept;
        %(management)s
        iifname != @twins accept
        meta l4proto { icmp, ipv6-icmp, igmp } accept
        ct state established,related accept
        %(opened)s
        counter drop
    }
    chain forward {
        type filter hook forward priority filter; policy accept;
        iifname @twins counter drop
        oifname @twins counter drop
    }
}
"""
# Or Linux would answer there for the links' addresses, and send the answer out of a link.
_OWN_ADDRESSES_ONLY = "iif %d fib daddr type local fib daddr . iif type != local counter drop"


def openings(config: Config) -> str:
    """ssh where the config says so. Metrics may be asked for from the link that has their address, and no other."""
    rules = [f'iifname "{name}" tcp dport 22 accept' for name in config.management.in_band]
    if metrics := config.metrics:
        match = f"{'ip' if metrics.address.version == 4 else 'ip6'} daddr {metrics.address}"
        ports = ", ".join(map(str, metrics.ports))
        holders = (twin for twin in config.twinned if metrics.address in (own.ip for own in twin.addresses))
        rules += [f'iifname "{twin.name}" {match} tcp dport {{ {ports} }} accept' for twin in holders if not twin.vrf]
    return "\n".join(rules)


def protect(twins: Collection[str], opened: str = "", management: int | None = None) -> None:
    """`management` is the index of that port. With no twins there is no table."""
    parts = {
        "twins": ", ".join(f'"{name}"' for name in sorted(twins)),
        "opened": opened,
        "management": _OWN_ADDRESSES_ONLY % management if management else "",
    }
    status, _, error = Nftables().cmd(_REMOVAL + (_RULESET % parts if twins else ""))
    if status:
        raise Refused(f"nftables refused the host firewall: {error.strip().splitlines()[0]}")
