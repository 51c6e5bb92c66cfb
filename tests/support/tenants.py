"""Writes the configs of many tenants, which all have the same addresses."""


def tenants(count):
    """Each has a VLAN and a partition."""
    numbers = range(1, count + 1)
    lines = [
        "version: 1",
        "ethernet:",
        *(f'  eth{n}: {{port: "0000:03:00.0", vlan: {n}, vrf: t{n}, addresses: [192.0.2.1/24]}}' for n in numbers),
        "infiniband:",
        *(f"  ib{n}: {{pkey: {0x8000 + n:#x}, vrf: t{n}, addresses: [198.51.100.1/24]}}" for n in numbers),
    ]
    return "\n".join(lines) + "\n"


def pool_of(number):
    return f"198.18.{number // 256 + 1}.{number % 256}"


def whole_tenants(count):
    """Each has a partition with a rate, DHCP and firewall rules, and shares the uplink through NAT."""
    numbers = range(1, count + 1)
    lines = [
        "version: 1",
        'ethernet: {eth0: {port: "0000:03:00.0", addresses: [198.18.0.1/22]}}',
        "infiniband:",
        *(f"  ib{n}: {{pkey: {0x8000 + n:#x}, vrf: t{n}, addresses: [198.51.100.1/24], rate: 1G}}" for n in numbers),
        "dhcp:",
        *(f"  ib{n}: {{range: 198.51.100.100-199}}" for n in numbers),
        "nat:",
        *(f"  - {{vrf: t{n}, from: 198.51.100.0/24, out: eth0, pool: {pool_of(n)}}}" for n in numbers),
        "firewall: {rules: [{name: mail, vrf: all, action: reject, ports: 25}]}",
    ]
    return "\n".join(lines) + "\n"
