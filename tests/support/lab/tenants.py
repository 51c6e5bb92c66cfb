"""Sets up two tenants under the gateway's own subnet manager, and checks that they are kept apart."""

from tests.lab.topology import CONNECTED, DATAGRAM, ENHANCED
from tests.lab.waiting import wait_until


def with_tenants(config, red, blue, port=""):
    """Adds the gateway's own subnet manager and two tenants to a config. `red` and `blue` list their member ports."""
    links = "".join(
        f"  {name}-ib: {{{port}pkey: {pkey}, vrf: {name}}}\n" for name, pkey in (("red", "0x0010"), ("blue", "0x0020"))
    )
    partitions = f"[{{pkey: 0x0010, members: {red}}}, {{pkey: 0x0020, members: {blue}}}]"
    return config.replace("infiniband:\n", f"infiniband:\n{links}") + f"subnet_manager: {{partitions: {partitions}}}\n"


def pkeys(guest, adapter):
    return {int(key, 16) for key in guest.run(f"cat /sys/class/infiniband/lab{adapter}/ports/1/pkeys/*").split()} - {0}


def keeps_tenants_apart(gateway):
    return any(each["keeps_tenants_apart"] for each in gateway.status().get("subnet_manager", ()))


def assert_kept_apart(hosts):
    """Asserts that each tenant's host reaches a full member of the default partition, but red does not reach blue.

    The datagram host belongs to red, the enhanced host to blue, and the connected host to no tenant.
    """
    wanted = [{0xFFFF}, {0x7FFF, 0x8010}, {0x7FFF, 0x8020}]
    wait_until(lambda: [pkeys(hosts.guest, adapter) for adapter in (1, 2, 3)] == wanted, "the hosts' P_Keys")
    for host in DATAGRAM, ENHANCED:
        wait_until(lambda: not hosts.ping(host, CONNECTED.ipv4, patience=2).status, "a full member to answer")  # noqa: B023
    before = hosts.pings_received(ENHANCED)
    assert hosts.ping(DATAGRAM, ENHANCED.ipv4, patience=2).status
    assert hosts.pings_received(ENHANCED) == before
