"""Tests how Ethernet ports are opened, shared, lost and closed."""

import pytest

from tests.dataplane.nics import gateway_with, passes_alone
from tests.support.dataplane.process import Refused


@pytest.mark.parametrize("driver", ["net_vmxnet3", "net_ixgbe_vf"])
def test_three_workers_can_use_a_nic_that_takes_only_a_power_of_two_of_queues(tmp_path, driver):
    with gateway_with(tmp_path, (3, 4), ETHERNET_DRIVER=driver) as gateway:
        assert gateway.link("eth0")["receive_queues"] == 2
        assert passes_alone(gateway, 1)


def test_the_options_for_a_driver_reach_it(gateway):
    link = {"name": "eth1", "kind": "ethernet", "device": "net_null_bare"}
    with pytest.raises(Refused, match="DPDK cannot drive"):
        gateway.call("AddLink", **link, probe=["net_null_bare,unheard-of=1"])
    assert gateway.call("AddLink", **link, probe=["net_null_bare,no-rx=1"])["link"]["device"] == "net_null_bare"
