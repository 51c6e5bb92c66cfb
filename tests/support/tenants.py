"""Writes the config of tenants that each have a VLAN and a partition, and all have the same addresses."""


def tenants(count):
    numbers = range(1, count + 1)
    lines = [
        "version: 1",
        "ethernet:",
        *(f'  eth{n}: {{port: "0000:03:00.0", vlan: {n}, vrf: t{n}, addresses: [192.0.2.1/24]}}' for n in numbers),
        "infiniband:",
        *(f"  ib{n}: {{pkey: {0x8000 + n:#x}, vrf: t{n}, addresses: [198.51.100.1/24]}}" for n in numbers),
    ]
    return "\n".join(lines) + "\n"
