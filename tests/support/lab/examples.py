"""Runs the example configs from configs/ on the lab's gateway."""

import pytest

from tests.lab.paths import CHECKOUT

# Applying an example is quick. Booting with it is slow, but that is how a user first tries it.
applied_and_booted = pytest.mark.parametrize(
    "boots", [False, pytest.param(True, marks=pytest.mark.slow)], ids=["applied", "booted"]
)


def example(name):
    return (CHECKOUT / "configs" / name).read_text()


def run_example(gateway, name, boots=False):
    gateway.apply(example(name))
    if boots:
        gateway.lab.crash()
        gateway.lab.boot()
    gateway.wait_until_healthy()


def restore(gateway, hosts):
    """Puts the gateway's first config back, and waits until the hosts reach each other again.

    The hosts must forget their neighbours, because the gateway's link address may have changed.
    """
    gateway.restore_config()
    gateway.wait_until_healthy()
    hosts.guest.run("/opt/forget neighbours")
    hosts.wait_until_reachable()


def assert_multicast(hosts, source, destination, group, hops_left, count=100, **settings):
    report = hosts.call(
        "multicast", source=source.name, destination=destination.name, address=group, count=count, **settings
    )
    assert report == {"received": count, "out_of_order": [], "hops_left": hops_left}, f"{group} from {source}"
