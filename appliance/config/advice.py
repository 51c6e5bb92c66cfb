"""What is allowed in a config, and yet seldom what was meant."""

from appliance.config.model import Config, InfinibandConfig, Mode, format_match
from appliance.config.tenants import links_left_out
from appliance.errors import listed

_FABRIC_MTUS = {2048, 4096}
_IPOIB_HEADER = 4


def advice(config: Config) -> list[str]:
    links = [(link.name, link.mode, link.mtu) for link in config.links if isinstance(link, InfinibandConfig)]
    rules = [(format_match(rule.match), rule.mode, rule.mtu) for rule in config.rules]
    return firewall_advice(config) + [
        f"{name}: {explanation}"
        for name, mode, mtu in links + rules
        if mode is not Mode.CONNECTED and (explanation := header_explanation(mtu))
    ]


def firewall_advice(config: Config) -> list[str]:
    links = links_left_out(config)
    return [f"firewall: it applies only in the default VRF, so its rules leave out {listed(links)}"] if links else []


def header_explanation(mtu: int | None) -> str | None:
    if mtu is None or mtu not in _FABRIC_MTUS:
        return None
    return (
        f"{mtu} is a fabric's MTU, of which the IPoIB header takes {_IPOIB_HEADER} bytes; "
        f"datagrams on such a fabric carry {mtu - _IPOIB_HEADER}"
    )
