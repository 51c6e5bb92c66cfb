"""Runs a pair of gateways that carry their sessions to each other, and keeps transfers going through their NAT."""

from contextlib import contextmanager

from tests.lab.topology import DATAGRAM, ENHANCED, ETHERNET
from tests.lab.waiting import wait_until
from tests.support.lab.examples import example
from tests.support.lab.gaps import allowed

KEY = "the-key-of-the-lab-0123"


def configs(is_offloaded):
    """Returns the configs of both gateways.

    Their firewall resets a connection whose start the gateway has not seen, so no transfer survives by luck.
    """
    first = example("pair-nat.yaml").replace("replace-this-with-your-own", KEY)
    first += f"  failback: 3\nflows: {{offload_above: {1 if is_offloaded else 'off'}}}\n"
    return first, first.replace(".2/24", ".3/24").replace("::2/64", "::3/64").replace("priority: 200", "priority: 100")


def state(gateway):
    """Returns the gateway's role, and how its sessions stand with each partner."""
    status = gateway.status()
    partners = (status.get("sessions") or {}).get("partners", [])
    return [*(each["role"] for each in status.get("redundancy", [])), *(each["state"] for each in partners)]


def wait_until_in_step(master, backup):
    def is_in_step():
        return state(master) == ["master", "in step"] and state(backup) == ["backup", "in step"]

    wait_until(is_in_step, "the sessions to be in step", timeout=240)


def share_sessions(first, second, is_offloaded):
    for gateway, config in zip((first, second), configs(is_offloaded), strict=True):
        if gateway.saved_config() != config:
            gateway.apply(config)
    wait_until_in_step(first, second)


def transfers_on(gateway):
    flows = gateway.ask("ListFlows")
    return [each for each in flows if each["protocol"] == "tcp" and each["state"] == "established"]


def wait_until_carried_by(gateway, is_offloaded):
    """Waits until both transfers are moving through this gateway, in the dataplane or in Linux."""
    counter = "offloaded_bytes" if is_offloaded else "bytes"

    def sent():
        flows = transfers_on(gateway)
        assert is_offloaded or not any(each["offloaded"] for each in flows)
        return {each["source"]: each["sent"][counter] for each in flows}

    before, sources = sent(), (DATAGRAM.ipv4, ENHANCED.ipv6)
    wait_until(
        lambda: all(sent().get(each, 0) > before.get(each, 0) + 20_000 for each in sources), "the transfers to go on"
    )
    assert {each["nat_source"] for each in transfers_on(gateway)} == {"192.0.2.1", None}


@contextmanager
def transferring(hosts, record, gap):
    """Keeps TCP and UDP going through NAT, and through the firewall in IPv6. Asserts that they arrive intact."""
    ways = [(DATAGRAM.name, ETHERNET.name, ETHERNET.ipv4), (ENHANCED.name, ETHERNET.name, ETHERNET.ipv6)]
    with hosts.stream(lambda flag: hosts.call("streams", ways=ways, flag=flag)) as report:
        yield
    for way, figures in report.result().items():
        record.note(f"{way} {figures}")
        assert (figures["intact"], figures["duplicates"]) == (True, 0), way
        assert figures["gap"] <= allowed(gap), way


def assert_transfers_survive_a_drain(first, second, hosts, record, is_offloaded=True):
    """Leaves both gateways with the configs of this module."""
    share_sessions(first, second, is_offloaded)
    with transferring(hosts, record, gap=0):
        wait_until_carried_by(first, is_offloaded)
        assert first.ctl("drain")["warnings"] == []
        wait_until_carried_by(second, is_offloaded)
        first.ctl("undrain")
        wait_until_in_step(first, second)
        wait_until_carried_by(first, is_offloaded)
    wait_until(lambda: not transfers_on(second), "the backup to learn that the transfers have ended")
