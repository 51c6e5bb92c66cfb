"""Tests that a tenant's sessions reach that tenant's zone on the partner, and no other."""

import re

import pytest

from appliance.features.redundancy.sessions import exchange
from tests.support import relays

pytestmark = [pytest.mark.needs("sessions", "vrf"), pytest.mark.slow]


def add_vrfs(member, **zones):
    member.sh(" && ".join(f"ip link add {name} type vrf table {zone}" for name, zone in zones.items()))


def add_flow(member, zone, port, pool):
    """All flows have the same addresses, and the gateways have them as their own too."""
    ends = f"-s 192.0.2.2 -d 192.0.2.3 --sport {port} --dport 9 --src-nat 203.0.113.{pool}:{port}"
    member.sh(f"conntrack -I -p udp {ends} --zone {zone} --timeout 600 --mark {relays.MARK}")


def flows(member):
    """Returns the zone, the port and the pool of each flow."""
    pattern = r"dst=203.0.113.(\d+) sport=9 dport=(\d+) .*mark=\d+(?: zone=(\d+))?"
    return {
        (int(zone or 0), int(port), int(pool)) for pool, port, zone in re.findall(pattern, member.sh("conntrack -L"))
    }


def test_equal_flows_of_tenants_stay_apart_whatever_their_zones_are_numbered():
    with relays.group() as group:
        master, backup = group.of(2)
        add_vrfs(master, red=7300, blue=7301, green=7302)
        add_vrfs(backup, blue=7300, red=7301, grey=7302)
        master.be_master()
        for pool, zone in enumerate((0, 7300, 7301, 7302), 10):
            add_flow(master, zone, 1, pool)
        add_flow(backup, 7302, 2, 99)  # This one has ended while the backup was away.
        for member in master, backup:
            member.start()
        master.wait_until_confirmed(1)
        assert flows(backup) == {(0, 1, 10), (7301, 1, 11), (7300, 1, 12)}
        relays.wait_for(lambda: exchange.read_report(backup.directory).without_vrf, "green's flow to be counted")

        add_flow(master, 7301, 3, 12)
        master.sh("conntrack -D -p udp --sport 1 --zone 7301")
        master.wait_until_confirmed(1)
        kept = {(0, 1, 10), (7301, 1, 11), (7300, 3, 12)}
        assert flows(backup) == kept

        # The backup gets the tenant later than the master, and loses nothing of the others meanwhile.
        red = backup.sh("conntrack -L --zone 7301 -o id").split("id=")[1]
        add_vrfs(backup, green=7303)
        master.wait_until_confirmed(1)
        assert flows(backup) == {*kept, (7303, 1, 13)}
        assert backup.sh("conntrack -L --zone 7301 -o id").split("id=")[1] == red

        # A new tenant gets the zone of one that has just gone, which the backup still has.
        master.sh("conntrack -D -p udp --zone 7302")
        master.wait_until_confirmed(1)
        master.sh("ip link delete green && ip link add grey type vrf table 7302")
        add_flow(master, 7302, 4, 14)
        master.wait_until_confirmed(1)
        assert flows(backup) == {*kept, (7302, 4, 14)}
