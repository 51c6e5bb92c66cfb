"""Tests that the gateway claims a virtual address only if no other host has it, or if its partner has it as master."""

from concurrent.futures import ThreadPoolExecutor

from appliance.features.redundancy.config.groups import HELLO_PORT, VRRP_GROUPS
from appliance.features.redundancy.hello import Hello, Role
from tests.stack.site import LINKS
from tests.support.stack.network import ETHERNET
from tests.support.stack.packets import udp

PAIR = LINKS.replace(".1/24", ".2/24") + "redundancy: {id: 51, addresses: [192.0.2.1], standby: %s}\n"


def say_master(gateway, partner, groups=(51,)):
    hello = Hello("second", dict.fromkeys(groups, Role.MASTER), {}).encode()
    gateway.network.send(partner, udp(partner[4], str(VRRP_GROUPS[4]), HELLO_PORT, HELLO_PORT, payload=hello))


def group(gateway):
    return gateway.status()["redundancy"][0]


def resting(boot, command):
    """Returns a gateway that is inactive until `command` is run, and a partner that has the virtual address."""
    gateway = boot(PAIR % ("on" if command == "takeover" else "off"))
    partner = gateway.host(ETHERNET, "192.0.2.3", "192.0.2.1")
    if command == "undrain":
        gateway.ask("Drain", force=True)
    gateway.wait_for(lambda: group(gateway)["role"] in {"standby", "drained"}, "it to rest")
    gateway.wait_for(lambda: group(gateway)["partner"] or say_master(gateway, partner), "the partner to be heard")
    return gateway, partner


def test_takeover_is_refused_if_the_master_has_just_left_the_pair_and_kept_the_address(boot):
    gateway, _ = resting(boot, "takeover")
    assert "02:00:00:00:00:0a still answers for 192.0.2.1 on eth0" in gateway.run("takeover").stderr
    assert group(gateway)["role"] == "standby"


def test_undrain_claims_nothing_if_the_master_has_just_left_the_pair_and_kept_the_address(boot):
    gateway, partner = resting(boot, "undrain")
    with ThreadPoolExecutor() as pool:
        done = pool.submit(gateway.run, "undrain")
        gateway.wait_for(lambda: "0a answers for 192.0.2.1" in str(gateway.status()["problems"]), "the complaint")
        assert group(gateway)["role"] == "fault"
        gateway.wait_for(lambda: done.done() or say_master(gateway, partner), "the partner's return to settle it")
    assert (done.result().returncode, group(gateway)["role"]) == (0, "backup")


def test_takeover_joins_a_partner_that_is_still_master(boot):
    gateway, partner = resting(boot, "takeover")
    with ThreadPoolExecutor() as pool:
        done = pool.submit(gateway.run, "takeover")
        gateway.wait_for(lambda: done.done() or say_master(gateway, partner), "the command to end")
    assert (done.result().returncode, group(gateway)["role"]) == (0, "backup"), done.result()


def test_a_group_that_returns_trusts_no_hello_from_before_it_was_removed(boot):
    one = LINKS.replace(".1/24", ".2/24") + "redundancy:\n  - {id: 52, addresses: [192.0.2.4]}\n"
    both = one + "  - {id: 51, addresses: [192.0.2.1]}\n"
    gateway = boot(both)
    partner = gateway.host(ETHERNET, "192.0.2.3", "192.0.2.1", "192.0.2.4")

    def is_backup():
        say_master(gateway, partner, (51, 52))
        return all(each["partner"] and each["role"] == "backup" for each in gateway.status()["redundancy"])

    gateway.wait_for(is_backup, "the partner to be heard")
    gateway.apply(one)
    gateway.wait_for(lambda: (gateway.directory / "hold-51").read_text() == "1", "the group to be given up")
    gateway.apply(both)
    gateway.wait_for(lambda: "0a answers for 192.0.2.1" in str(gateway.status()["problems"]), "the complaint")
