"""A mistake is explained, and changes nothing."""

import re

import pytest

from tests.lab.topology import CONNECTED, ETHERNET


def refusal(gateway, hosts, arguments):
    links = gateway.ctl("links")
    result = gateway.guest.attempt(f"applianctl {arguments}")
    assert result.status in (1, 2)
    assert "Traceback" not in result.stderr
    assert gateway.saved_config() == gateway.first_config
    assert [link["mtu"] for link in gateway.ctl("links")] == [link["mtu"] for link in links]
    assert hosts.mss(ETHERNET, CONNECTED) == (8960, 8960)
    return result.stderr


def test_a_config_with_a_mistake_is_refused_with_file_line_and_cure(gateway, hosts):
    # The change of MTU is valid, and must not be applied either.
    config = gateway.first_config.replace("mtu: 9000", "mtu: 1500").replace("mode: auto", "mode: conected")
    line = config[: config.index("conected")].count("\n") + 1
    path = gateway.hand_in(config)
    message = refusal(gateway, hosts, f"config apply {path}")
    assert f"{path}:{line}:" in message
    assert "connected" in message


@pytest.mark.parametrize(
    ("target", "mtu", "culprit"),
    [("ib0", "65536", "65536"), ("ib0", "0", "0"), ("ib0", "abc", "abc"), ("ib7", "1500", "ib7")],
)
def test_set_mtu_refuses_nonsense(gateway, hosts, target, mtu, culprit):
    message = refusal(gateway, hosts, f"set-mtu {target} {mtu}")
    assert re.search(rf"\b{culprit}\b", message)
