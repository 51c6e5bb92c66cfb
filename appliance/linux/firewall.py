"""The host firewall. It judges only what reaches Linux through a twin; forwarded traffic never does."""

from collections.abc import Collection

from nftables import Nftables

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
        counter drop
    }
    chain forward {
        type filter hook forward priority filter; policy accept;
        iifname @twins counter drop
        oifname @twins counter drop
    }
}
"""


def protect(twins: Collection[str]) -> None:
    names = ", ".join(f'"{name}"' for name in sorted(twins))
    status, _, error = Nftables().cmd(_RULESET % (f"elements = {{ {names} }};" if twins else ""))
    if status:
        raise Refused(f"nftables refused the host firewall: {error.strip().splitlines()[0]}")
