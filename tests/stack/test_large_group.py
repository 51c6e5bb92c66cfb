"""Tests a pair of gateways with addresses on hundreds of links, most of which follow the election on the others."""

import re

import pytest

from appliance.features.redundancy.config.groups import MAX_ELECTION_LINKS
from tests.support.stack.group import running_group
from tests.support.stack.network import vlan

pytestmark = pytest.mark.slow
COUNT = 500


def network(number):
    return f"10.{number // 250}.{number % 250}"


def config(gateway, count=COUNT):
    numbers = range(1, count + 1)
    links = (
        f'  eth{n}: {{port: "0000:03:00.0", vlan: {n}, addresses: {network(n)}.{2 + gateway}/24}}\n' for n in numbers
    )
    addresses = [f"{network(n)}.1" for n in numbers]
    group = f"{{id: 51, priority: {200 - 100 * gateway}, failback: 3, addresses: {addresses}}}"
    return f"version: 1\nethernet:\n{''.join(links)}redundancy: {group}\n"


def held(member):
    return len(re.findall(r"inet 10\.\d+\.\d+\.1/", member.addresses()))


def test_all_addresses_move_together_and_stay_when_a_link_is_added():
    with running_group([config(0), config(1)]) as pair:
        first, second = pair.members

        def wait_for_counts(*counts):
            pair.wait_for(lambda: (held(first), held(second)) == counts, f"them to hold {counts} addresses")

        wait_for_counts(COUNT, 0)
        pair.wait_until_quiet()
        assert (first.directory / "appliance-keepalived.conf").read_text().count("vrrp_instance") == MAX_ELECTION_LINKS
        takeovers = second.log().count("Entering MASTER STATE")
        for number in 1, 0:
            pair.members[number].apply(config(number, COUNT + 1))
        wait_for_counts(COUNT + 1, 0)
        assert second.log().count("Entering MASTER STATE") == takeovers

        host, router = pair.switch.host(vlan(COUNT), 10, f"{network(COUNT)}.10"), f"{network(COUNT)}.1"
        pair.wait_for(lambda: pair.switch.ask(host, router) or pair.switch.routers[router][host] is first, "an answer")
        first.power_off()
        pair.wait_for(lambda: held(second) == COUNT + 1, "the backup to take over")
        pair.wait_for(lambda: pair.switch.routers[router][host] is second, "the host to be told")
