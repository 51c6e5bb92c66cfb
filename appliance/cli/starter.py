"""Writes a first config from the answers to `setup`, with comments that suggest what to add next."""

from dataclasses import dataclass

from appliance.config.scalars import EthernetPort, Mss
from appliance.core.addresses import IPAddress, IPInterface


@dataclass(frozen=True, slots=True)
class ManagementAnswers:
    port: EthernetPort | None = None  # None means that ssh comes in band, over the Ethernet link.
    addresses: tuple[IPInterface, ...] = ()
    routers: tuple[IPAddress, ...] = ()


@dataclass(frozen=True, slots=True, kw_only=True)
class Answers:
    ethernet_port: str
    ethernet_remark: str
    ethernet_mtu: int
    ethernet_addresses: list[IPInterface]  # With a bridge, these are the bridge's addresses.
    guid: str
    infiniband_remark: str
    pkey: str
    datagram_mtu: int | None
    infiniband_addresses: list[IPInterface]  # This is empty with a bridge.
    router: IPAddress | None
    mss: Mss
    management: ManagementAnswers | None
    fabric_mtu: int | None  # set if the gateway is to run a subnet manager


def _addresses(addresses: list[IPInterface]) -> str:
    words = (f'"{each}"' if each.version == 6 else str(each) for each in addresses)
    return f"    addresses: [{', '.join(words)}]"


def _setting(text: str, remark: str) -> str:
    return f"{text:33}  # {remark}" if remark else text


def _management(management: ManagementAnswers, ethernet: str) -> list[str]:
    if management.port is None:
        return ["management:", _setting(f"  in_band: [{ethernet}]", "accepts ssh"), ""]
    addresses = _addresses(list(management.addresses))[2:] if management.addresses else "  addresses: dhcp"
    routers = [f'  routers: ["{router}"]' for router in management.routers]
    return ["management:", _setting(f'  port: "{management.port}"', "stays with Linux"), addresses, *routers, ""]


def write_config(answers: Answers) -> str:
    is_bridge = not answers.infiniband_addresses
    datagrams = f"datagrams carry {answers.datagram_mtu} bytes here" if answers.datagram_mtu else ""
    subnet = (answers.infiniband_addresses or answers.ethernet_addresses)[0].network
    lines = [
        '# "man appliance.yaml" explains every key.',
        "version: 1",
        "",
        "ethernet:",
        "  eth0:",
        _setting(f'    port: "{answers.ethernet_port}"', answers.ethernet_remark),
        _setting(f"    mtu: {answers.ethernet_mtu}", "as on the switch and the hosts"),
        *([] if is_bridge else [_addresses(answers.ethernet_addresses)]),
        "",
        "infiniband:",
        "  ib0:",
        _setting(f'    port: "{answers.guid}"', answers.infiniband_remark),
        _setting(f"    pkey: {answers.pkey}", datagrams),
        _setting("    mode: auto", "connects when a packet needs more"),
        *([] if is_bridge else [_addresses(answers.infiniband_addresses)]),
        "",
    ]
    if is_bridge:
        lines += ["# Both sides share one subnet, so hosts need no route.", "bridges:", "  br0:"]
        lines += ["    links: [eth0, ib0]", _addresses(answers.ethernet_addresses), ""]
    if answers.router:
        lines += ["routes:", f'  - {{to: default, via: "{answers.router}"}}', ""]
    if answers.fabric_mtu:
        lines += [
            "# OpenSM, for as long as the fabric has no other subnet manager.",
            f"subnet_manager: {{mtu: {answers.fabric_mtu}}}",
            "",
        ]
    if answers.management:
        lines += _management(answers.management, "br0" if is_bridge else "eth0")
    lines += [
        "# clamp: both ends of a TCP connection use the smaller MTU.",
        "# translate: each keeps its own, and the gateway cuts and merges.",
        f"mss: {answers.mss}",
        "",
        '# Exceptions for hosts. "applianctl set-mtu" and "set-mode" add them too.',
        "# peers:",
        f'#   - {{match: "{subnet[-1] - 1}", mtu: 1500}}',
        "",
        *(
            []
            if is_bridge
            else ["# If the Ethernet has no route back.", f'# nat: [{{from: "{subnet}", out: eth0}}]', ""]
        ),
        "# For Prometheus.",
        f'# metrics: {{address: "{answers.ethernet_addresses[0].ip}"}}',
    ]
    return "\n".join(lines) + "\n"
