"""A mistake is explained, and changes nothing."""

from tests.lab.topology import CONNECTED, ETHERNET


def test_a_config_with_a_mistake_is_refused_with_file_line_and_cure(gateway, hosts):
    # The change of MTU is valid, and must not be applied either.
    config = gateway.first_config.replace("mtu: 9000", "mtu: 1500").replace("mode: auto", "mode: conected")
    line = config[: config.index("conected")].count("\n") + 1
    path = gateway.hand_in(config)
    result = gateway.guest.attempt(f"applianctl config apply {path}")
    assert (result.status, "Traceback" in result.stderr) == (1, False)
    assert f"{path}:{line}:" in result.stderr
    assert "connected" in result.stderr
    assert gateway.saved_config() == gateway.first_config
    assert [link["mtu"] for link in gateway.ask("ListLinks")] == [9000, 65520]
    assert hosts.mss(ETHERNET, CONNECTED) == (8960, 8960)
