"""Tests that no frame waits for an interrupt that cannot come."""

import pytest

from tests.dataplane.nics import gateway_with, passes_alone, port_starting, wait_until_asleep
from tests.support.dataplane.gateway import ONE_WORKER, TWO_WORKERS
from tests.support.dataplane.process import wait_for


@pytest.mark.parametrize("shape", [TWO_WORKERS], ids=["two workers"])
@pytest.mark.parametrize(
    ("habits", "polled"),
    [
        ({"ETHERNET_DRIVER": "net_ice"}, None),
        ({"ETHERNET_DRIVER": "net_ice", "ETHERNET_ONE_VECTOR": "1"}, "vectors"),
        ({"ETHERNET_DRIVER": "net_ixgbe"}, "driver"),
        ({"ETHERNET_DRIVER": "net_unheard_of", "ETHERNET_NO_INTERRUPTS": "1"}, "driver"),
    ],
    ids=["sound", "one vector", "wrong vector", "unknown driver"],
)
def test_a_lone_frame_to_an_idle_worker_passes_on_each_queue(tmp_path, shape, habits, polled):
    with gateway_with(tmp_path, shape, **habits) as gateway:
        with port_starting(tmp_path):
            for queue in 0, 1:
                wait_until_asleep(gateway)
                assert passes_alone(gateway, queue)
        assert gateway.link("eth0").get("polled") == polled
        # The first queue has also carried the frame with which the Gateway was set up.
        first, second = gateway.call("InspectPort", link="eth0")["queues"]
        assert (first["frames"], second["frames"]) == (2, 1)
        assert (second["polled"], second["wakeups"] > 0) == (bool(polled), not polled)


def test_a_lone_frame_passes_an_x710_while_its_worker_is_busy_with_another_port(tmp_path):
    with gateway_with(tmp_path, ONE_WORKER, ETHERNET_DRIVER="net_i40e") as gateway:
        # DPDK's null port receives frames of zeros without end.
        gateway.call("AddLink", name="eth1", kind="ethernet", device="net_null_bare,copy=1")
        wait_for(lambda: gateway.counted("drops").get("other_host"), "the worker to be busy")
        assert passes_alone(gateway, 0)


def test_a_nic_under_uio_is_polled(gateway):
    assert "polled" not in gateway.link("eth0")
    gateway.call("RemoveLink", name="eth0")
    added = gateway.call("AddLink", name="eth0", kind="ethernet", device="net_null0", uio=True)
    assert added["link"]["polled"] == "uio"


@pytest.mark.parametrize("shape", [TWO_WORKERS], ids=["two workers"])
def test_a_queue_whose_interrupts_do_not_come_is_polled_from_then_on(tmp_path, shape):
    def is_noticed():
        wait_until_asleep(gateway)
        assert passes_alone(gateway, 1)
        return gateway.link("eth0").get("polled") == "missed"

    with gateway_with(tmp_path, shape, ETHERNET_NO_INTERRUPTS="1") as gateway:
        wait_for(is_noticed, "the dataplane to notice")
        assert gateway.event("link_changed")["link"] == "eth0"
        with port_starting(tmp_path):
            wait_until_asleep(gateway)
            assert passes_alone(gateway, 1)
