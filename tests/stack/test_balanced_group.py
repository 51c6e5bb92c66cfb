"""Tests gateways that balance one address. The tests go by what each host is told on the wire."""

from collections import Counter
from ipaddress import ip_address
from itertools import batched

import pytest

from appliance.features.redundancy.shares import share_of
from tests.support.daemon.fabric import guid
from tests.support.dataplane.process import ip_batch
from tests.support.stack.group import running_group
from tests.support.stack.network import ARP, ETHERNET, FABRIC, Host, arp_from

ROUTERS = {FABRIC: ("198.18.0.1", "2001:db8:b::1"), ETHERNET: ("192.0.2.1", "2001:db8:e::1")}
NEXT_HOPS = "192.0.2.1", "192.0.2.21", "192.0.2.22", "192.0.2.23"


def config(number, balance="on"):
    return f"""version: 1
ethernet:
  eth0: {{port: "0000:03:00.0", addresses: [192.0.2.{2 + number}/24, "2001:db8:e::{2 + number}/64"]}}
infiniband:
  ib0: {{mode: datagram, addresses: [198.18.0.{2 + number}/18, "2001:db8:b::{2 + number}/64"]}}
redundancy:
  id: 51
  priority: {200 - number}
  failback: 1
  balance: {balance}
  addresses: {[*ROUTERS[FABRIC], *ROUTERS[ETHERNET], *NEXT_HOPS[1:]]}
"""


def add_hosts(group, segment, count):
    """The first GUID or MAC is a multiple of twelve, so that twelve hosts have a share each."""
    first = next(n for n in range(100, 112) if identity(Host(segment, (), n)) % 12 == 0)
    numbers = range(first, first + count)
    return [group.switch.host(segment, n, *(str(ip_address(x) + n) for x in ROUTERS[segment])) for n in numbers]


def identity(host):
    return int.from_bytes(host.link_address) if host.segment.is_ethernet else guid(host.number)


def wait_for_rest(group, members):
    """Waits until these gateways have equal numbers of shares, and returns the owner of each share."""

    def owners():
        owned = {each: each.group()["shares"] or () for each in group.members if each.is_on}
        found = {share: each for each, shares in owned.items() for share in shares}
        is_even = all(len(shares) == 12 // len(members) * (each in members) for each, shares in owned.items())
        return is_even and len(found) == 12 and found

    return group.wait_for(owners, f"{members} to have the shares")


def assert_one_answer_each(group, members, hosts, versions=2):
    """Has every host ask everyone. It asks again only if shares have moved meanwhile, as on a busy machine they may."""
    switch = group.switch

    def have_one_answer(questions):
        wait_for_rest(group, members)
        for key in questions:
            switch.answers.pop(key, None)
        moves = [each.log().count("shares changed") for each in members]

        def are_answered():
            open_ones = [(address, host) for address, host in questions if not switch.answers[address, host]]
            for address, host in open_ones:
                switch.ask(host, address)
            for each in members:  # The dataplane answers this only after it has handled the requests.
                each.ask("GetCounters")
            return not open_ones

        group.wait_for(are_answered, "an answer for each host")
        if moves != [each.log().count("shares changed") for each in members]:
            return False
        assert {len(switch.answers[key]) for key in questions} == {1}
        return True

    for some in batched([(x, host) for host in hosts for x in ROUTERS[host.segment][:versions]], 200, strict=False):
        group.wait_for(lambda some=some: have_one_answer(some), "the shares to rest")


def wait_until_told(group, members, hosts, versions=2):
    """Waits until each host uses its owner without having asked, and returns who that is."""

    def are_told():
        owners = wait_for_rest(group, members)
        wanted = {host: owners[share_of(identity(host))] for host in hosts}
        routers = group.switch.routers
        return (
            all(routers[x][host] is wanted[host] for host in hosts for x in ROUTERS[host.segment][:versions]) and wanted
        )

    used = group.wait_for(are_told, "each host to use its owner")
    for segment in {host.segment for host in hosts}:
        counts = Counter(member for host, member in used.items() if host.segment == segment)
        assert counts.keys() == {*members}
        assert max(counts.values()) <= 1.1 * min(counts.values())
    return used


def assert_only_its_hosts_move(before, after, member):
    assert {host for host in before if before[host] is not after[host]} == {
        host for host in before if member in {before[host], after[host]}
    }


def test_four_share_the_hosts_of_both_sides_and_both_families_as_they_come_and_go():
    with running_group(map(config, range(4))) as group:
        *working, late = group.members
        hosts = add_hosts(group, FABRIC, 12) + add_hosts(group, ETHERNET, 12)
        group.wait_until_quiet()
        late.ask("Drain")
        assert_one_answer_each(group, working, hosts)
        before = wait_until_told(group, working, hosts)

        # This gateway has heard no host ask, so it must learn of them from the others.
        late.ask("Undrain")
        after = wait_until_told(group, group.members, hosts)
        assert_only_its_hosts_move(before, after, late)
        assert_one_answer_each(group, group.members, hosts)

        router = group.switch.host(ETHERNET, 9, "192.0.2.254")

        def has_all_as_next_hops():
            for address in NEXT_HOPS:
                group.switch.ask(router, address)
            return {group.switch.routers[address][router] for address in NEXT_HOPS} == {*group.members}

        group.wait_for(has_all_as_next_hops, "the router to use all gateways")
        group.wait_until_quiet()

        working = list(group.members)
        for _ in range(2):  # The first is the master.
            (gone := working.pop(0)).power_off()
            before, after = after, wait_until_told(group, working, hosts)
            assert_only_its_hosts_move(before, after, gone)
        assert_one_answer_each(group, working, hosts)


@pytest.mark.slow
def test_it_is_turned_on_and_off_one_gateway_at_a_time():
    with running_group(config(number, "off") for number in range(2)) as group:
        first, second = group.members
        hosts = add_hosts(group, FABRIC, 12)
        group.wait_for_roles("master", "backup")

        def all_use(member):
            group.switch.answers.clear()
            questions = [(address, host) for host in hosts for address in ROUTERS[FABRIC]]

            def are_answered():
                return not [group.switch.ask(h, a) for a, h in questions if not group.switch.answers[a, h]]

            group.wait_for(are_answered, "answers")
            return all(group.switch.answers[key] == {member} for key in questions)

        def is_mixed(one):
            status = one.status()
            return status["health"] in {"ok", "standby"} and "balance" in str(status["warnings"])

        for one, other in (second, first), (first, second):
            one.apply(config(one.number))
            group.wait_for(lambda: is_mixed(first) and is_mixed(second) and all_use(first), "the master to serve all")
            other.apply(config(other.number))
            wait_until_told(group, group.members, hosts)
            group.wait_until_quiet()
            for each in one, other:
                each.apply(config(each.number, "off"))
            group.wait_for(lambda: all_use(first) and " 198.18.0.1/" not in second.addresses(), "a plain pair")
            group.wait_until_quiet()


@pytest.mark.slow
def test_hosts_return_to_their_owners_after_the_gateways_were_apart():
    with running_group(map(config, range(2))) as group:
        hosts = add_hosts(group, FABRIC, 12)
        group.wait_until_quiet()
        assert_one_answer_each(group, group.members, hosts)
        group.switch.apart |= {ETHERNET, FABRIC}
        group.wait_for(lambda: all(len(each.group()["shares"]) == 12 for each in group.members), "each to take all")
        group.wait_for(
            lambda: all("no partner" in str(x.status()["warnings"]) for x in group.members), "the telling to end"
        )
        group.switch.apart.clear()
        wait_until_told(group, group.members, hosts)


@pytest.mark.slow
def test_a_group_with_only_ipv6_hears_the_partners_that_it_lists():
    def only_ipv6(number):
        text, other = config(number), 3 - number
        partners = [f"2001:db8:e::{other}", f"2001:db8:b::{other}"]
        return (
            text[: text.index("  addresses: ['")]
            + f"  addresses: {[each[1] for each in ROUTERS.values()]}\n  partners: {partners}\n"
        )

    with running_group(map(only_ipv6, range(2))) as group:
        group.wait_for_roles("master", "backup")
        wait_for_rest(group, group.members)
        group.wait_until_quiet()
        group.members[0].power_off()
        wait_for_rest(group, group.members[1:])


def meet(group, member, hosts):
    """The neighbours are permanent, because Linux's limit on others applies to the whole machine."""
    nobody, by_address = ip_address("198.18.63.254").packed, {host.link_address.hex(":"): host for host in hosts}

    def macs():
        peers = member.dataplane.call("GetState")["peers"]
        return {by_address[each["link_address"]]: each["mac"] for each in peers if each["link_address"] in by_address}

    def has_met_all():
        known = macs()
        for some in batched((host for host in hosts if host not in known), 100, strict=False):
            for host in some:
                group.switch.send(host, member, ARP, arp_from(host, 1, ip_address(host[4]).packed, None, nobody))
            member.ask("GetCounters")  # This waits for both programs, so that their queues do not overflow.
        return len(known) == len(hosts)

    group.wait_for(has_met_all, "the peers")
    with member.inside():
        ip_batch(f"neighbour replace {host[4]} lladdr {mac} dev ib0 nud permanent" for host, mac in macs().items())


@pytest.mark.slow
def test_10000_hosts_stay_spread_within_a_tenth_through_failures():
    with running_group(map(config, range(4))) as group:
        hosts, working = add_hosts(group, FABRIC, 10_000), list(group.members)
        group.wait_until_quiet()
        for member in working:
            meet(group, member, hosts)
        assert_one_answer_each(group, working, hosts, versions=1)
        after = wait_until_told(group, working, hosts, versions=1)

        (resting := working.pop()).ask("Drain")
        before, after = after, wait_until_told(group, working, hosts, versions=1)
        assert_only_its_hosts_move(before, after, resting)
        resting.ask("Undrain")
        working.append(resting)
        before, after = after, wait_until_told(group, working, hosts, versions=1)
        assert_only_its_hosts_move(before, after, resting)

        while len(working) > 1:
            (gone := working.pop(0)).power_off()
            before, after = after, wait_until_told(group, working, hosts, versions=1)
            assert_only_its_hosts_move(before, after, gone)
            assert_one_answer_each(group, working, hosts, versions=1)
