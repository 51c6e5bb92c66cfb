"""Tests that what watches the gateway tells tenants apart, and is not open to any of them."""

import pytest

from appliance.config.reader import read_config
from appliance.config.syntax.document import InvalidConfig

TENANT = "version: 1\nethernet: {red-eth: {port: eno1, vrf: red, addresses: 10.0.0.1/24}}\n"


@pytest.mark.parametrize(
    ("section", "words"),
    [("metrics: {address: 10.0.0.1}", "show that tenant all"), ("management: {in_band: red-eth}", "manage all")],
)
def test_a_tenant_is_told_why_it_gets_neither_metrics_nor_ssh(section, words):
    with pytest.raises(InvalidConfig, match=f"is in the VRF red, and .*{words} the others"):
        read_config(TENANT + section, "test")
