"""Tests which ports our subnet manager puts in which partition, and which ports count as the partner's."""

import json
import re

import pytest

from appliance.config.reader import read_config
from appliance.core.limits import MAX_VRFS
from appliance.features.opensm import partitions
from appliance.features.opensm.opensm_files import partitions_file
from appliance.features.opensm.partitions import partner_ports
from appliance.features.redundancy.hello import Hello, Role
from appliance.runtime.pairing import PortClaim

RED, BLUE, OTHER, OURS, BACKUP, PARTNER = range(1, 7)
LINKS = """version: 1
ethernet:
  eth0: {port: eno1, addresses: 192.0.2.2/24}
  red-eth: {port: eno1, vlan: 10, vrf: red, addresses: 198.18.10.2/24}
  blue-eth: {port: eno1, vlan: 20}
infiniband:
  ib0: {port: mlx5_0/1, addresses: 198.51.100.2/24}
  red-ib: {port: mlx5_0/1, pkey: 0x0010, vrf: red, addresses: 198.18.11.2/24}
  blue-ib: {port: mlx5_1/1, pkey: 0x0020}
  storage: {port: mlx5_0/1, pkey: 0x0030, addresses: 203.0.113.2/24}
bridges:
  blue-br: {links: [blue-eth, blue-ib], vrf: blue, addresses: 198.18.20.2/24}
redundancy: {id: 51, addresses: [192.0.2.1]}
"""
TENANTS = {0x10: [RED], 0x20: [BLUE]}


def read(members, links=LINKS):
    listed = [{"pkey": f"{pkey:#06x}", "members": [f"{n:#018x}" for n in ports]} for pkey, ports in members.items()]
    return read_config(f"{links}subnet_manager: {json.dumps({'partitions': listed})}\n", "test")


def keys(members, gateways=(OURS, BACKUP, PARTNER)):
    """Returns each port's P_Keys as OpenSM would read them from the file, where the last entry for a port wins."""
    tables = {port: {} for port in range(RED, PARTNER + 1)}
    text = partitions_file(partitions.partition_members(read(members), frozenset(gateways)), None)
    for pkey, entries in re.findall(r"=(0x\w+), [^:]*:([^;]*);", text):
        for name, membership in re.findall(r"(\w+)=(\w+)", entries):
            for port in tables if name == "ALL" else [OURS if name == "SELF" else int(name, 16)]:
                tables[port][pkey] = int(pkey, 16) | 0x8000 * (membership == "full")
    return {port: set(table.values()) for port, table in tables.items()}


def test_tenants_are_limited_wherever_every_port_is_and_no_port_of_a_gateway_is():
    everything = {0xFFFF, 0x8010, 0x8020, 0x8030}
    assert keys({0x10: [RED, PARTNER], 0x20: [BLUE, BACKUP]}) == {
        RED: {0x7FFF, 0x8010, 0x0030},
        BLUE: {0x7FFF, 0x8020, 0x0030},
        OTHER: {0xFFFF, 0x8030},
        OURS: everything,
        BACKUP: everything,
        PARTNER: everything,
    }


def test_a_tenants_host_that_the_default_partition_lists_stays_a_full_member():
    found = keys(TENANTS | {0x7FFF: [RED]})
    assert [port for port, table in found.items() if 0xFFFF in table] == [RED, OURS, BACKUP, PARTNER]
    assert 0x7FFF in found[BLUE] & found[OTHER]


def test_the_members_of_a_partition_outside_any_vrf_are_no_tenants():
    assert not partitions.keeps_tenants_apart(read({0x30: [RED], 0x40: [RED]}))
    assert 0xFFFF in keys({0x30: [RED], 0x40: [RED]})[RED]


def test_a_tenant_without_members_or_a_partition_of_its_own_is_named():
    assert not [*partitions.open_tenants(read(TENANTS))]
    assert not [*partitions.open_tenants(read_config(LINKS, "test"))]
    [warning] = partitions.open_tenants(read({0x10: [RED]}))
    assert warning.endswith('0x0020, so VRF blue is not kept apart on the fabric; list its "members"')
    assert 0x0020 in keys({0x10: [RED]})[RED]
    [warning] = partitions.open_tenants(read(TENANTS | {0x7FFF: [BLUE]}, LINKS.replace(", pkey: 0x0020", "")))
    assert warning.endswith('give blue-ib a "pkey" of its own')


def test_a_guid_that_opensm_cannot_parse_is_left_out():
    assert "0x0000000000000000" not in partitions_file(
        partitions.partition_members(read({0x10: [0, RED]}), frozenset()), None
    )


def test_the_fingerprint_follows_the_members_and_not_their_order():
    first, reordered, other = (partitions.fingerprint(read({0x10: ports})) for ports in ([1, 2], [2, 1], [1, 3]))
    assert first == reordered != other


def test_each_of_the_most_tenants_has_only_its_own_partition_and_none_can_name_a_partner():
    numbers = range(1, MAX_VRFS + 1)
    links = "".join(
        f"  ib{n}: {{port: mlx5_0/1, pkey: {n:#06x}, vrf: t{n}, addresses: 10.0.0.2/24}}\n" for n in numbers
    )
    start = "version: 1\nethernet: {eth0: {port: eno1, addresses: 192.0.2.2/24}}\n"
    group = f"redundancy: {{id: 51, addresses: {['192.0.2.1', *(f'10.0.0.1%t{n}' for n in numbers)]}}}\n"
    config = read({n: [1000 + n] for n in numbers}, f"{start}{group}infiniband:\n{links}")
    default, *others = partitions.partition_members(config, frozenset({OURS}))
    assert default.limited == {1000 + n for n in numbers}
    assert [(each.everyone, each.full) for each in others] == [(None, {OURS, 1000 + n}) for n in numbers]
    assert partner_ports(config, [claim("ib1", 1001), claim("eth0", PARTNER)], {}) == {51: {PARTNER}}


def claim(twin, *ports, group=51):
    return PortClaim(twin, frozenset({group}), ports)


def hello(*ports, group=51):
    return Hello("other", {group: Role.BACKUP}, {}, ports=ports)


@pytest.mark.parametrize(
    ("port", "twins", "is_believed"),
    [
        (PARTNER, ["eth0"], True),
        (PARTNER, ["red-eth", "blue-br"], False),
        (BLUE, ["red-ib"], True),
        (RED, ["red-ib", "red-eth", "ib0", "storage"], False),
        (OTHER, ["ib0"], False),
    ],
)
def test_a_host_cannot_make_itself_a_partner_with_a_hello(port, twins, is_believed):
    found = partner_ports(read(TENANTS), [claim(twin, port) for twin in twins], {})
    assert found == ({51: {port}} if is_believed else {})


def test_a_partner_keeps_its_ports_until_it_names_others_or_its_group_is_gone():
    config, known = read(TENANTS), {51: frozenset({PARTNER})}
    for silence in [], [claim("eth0")], [claim("eth0", OTHER, group=52)]:
        assert partner_ports(config, silence, known) == known
    assert partner_ports(config, [claim("eth0", OTHER)], known) == {51: {OTHER}}
    assert partner_ports(config, [claim("eth0", OTHER)], known, is_one_silent=True) == {51: {OTHER, PARTNER}}
    assert partner_ports(config, [], {52: frozenset({PARTNER})}) == {}


@pytest.mark.parametrize("ports", [[0], [-1], [2**64], ["1"], [True], [1.5], 7, None, "ab"])
def test_a_hello_with_ports_that_are_no_guids_is_ignored(ports):
    said = json.loads(hello(2**64 - 1).encode())
    assert Hello.decode(json.dumps(said).encode()) == hello(2**64 - 1)
    assert Hello.decode(json.dumps(said | {"ports": ports}).encode()) is None
