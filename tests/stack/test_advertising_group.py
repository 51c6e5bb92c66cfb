"""Tests that the router which a group advertises outlives the gateway that advertised it."""

import pytest

from tests.support.stack.group import running_group
from tests.support.stack.network import ETHERNET, FABRIC, IPV6
from tests.support.stack.packets import parse
from tests.support.stack.switch import Switch

ROUTER, ADVERTISEMENT = "fe80::1", (134, 0)


def config(number, balance):
    return f"""version: 1
ethernet:
  eth0: {{port: "0000:03:00.0", addresses: [192.0.2.{2 + number}/24, "2001:db8:e::{2 + number}/64"]}}
infiniband:
  ib0: {{addresses: ["2001:db8:b::{2 + number}/64"]}}
redundancy:
  id: 51
  priority: {200 - number}
  failback: 1
  balance: {balance}
  addresses: [192.0.2.1, "{ROUTER}%eth0", "{ROUTER}%ib0"]
router_advertisements: {{eth0: , ib0: }}
"""


@pytest.fixture
def heard(monkeypatch):
    """Yields a set that gets the sender, segment, source and router's lifetime of each advertisement."""
    found, handle = set(), Switch._on_packet

    def note(switch, member, segment, host, kind, data):
        if kind == IPV6 and (packet := parse(data)) and packet.kind == ADVERTISEMENT:
            found.add((member, segment, packet.source, packet.port))
        handle(switch, member, segment, host, kind, data)

    monkeypatch.setattr(Switch, "_on_packet", note)
    return found


@pytest.mark.slow
@pytest.mark.parametrize("balance", ["off", "on"])
def test_the_advertised_router_fails_over(heard, balance):
    with running_group([config(number, balance) for number in range(2)]) as group:
        (first, second), switch = group.members, group.switch
        hosts = [switch.host(segment, 100, "fe80::100") for segment in (ETHERNET, FABRIC)]

        def advertises(member):
            return heard >= {(member, each.segment, ROUTER, 9000) for each in hosts}

        def lead_to(*members):
            lost = [each for each in hosts if switch.routers[ROUTER].get(each) not in members]
            for host in lost:
                switch.ask(host, ROUTER)
            return not lost

        group.wait_for_roles("master", "backup")
        group.wait_for(lambda: advertises(first), "the master's advertisements")
        group.wait_for(lambda: lead_to(first, second), "the hosts to find their router")
        if balance == "off":
            assert [each["source"] for each in second.status()["router_advertisements"]] == [None, None]

        first.power_off()
        group.wait_for(lambda: advertises(second), "the survivor's advertisements")
        group.wait_for(lambda: {*switch.routers[ROUTER].values()} == {second}, "the hosts to be told, unasked")
        assert {(source, lifetime) for _, _, source, lifetime in heard} == {(ROUTER, 9000)}
