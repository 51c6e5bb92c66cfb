"""Writes a first config from the answers to `setup`, with comments that suggest what to add next."""

from collections.abc import Iterable
from dataclasses import dataclass

from appliance.config.scalars import Mss
from appliance.core.addresses import IPAddress, IPInterface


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

    @property
    def is_bridge(self) -> bool:
        return not self.infiniband_addresses


def addresses_line(addresses: Iterable[IPInterface], indent: int = 4) -> str:
    words = (f'"{each}"' if each.version == 6 else str(each) for each in addresses)
    return f"{' ' * indent}addresses: [{', '.join(words)}]"


def with_remark(text: str, remark: str) -> str:
    return f"{text:33}  # {remark}" if remark else text


def write_config(answers: Answers, sections: list[list[str]], suggestions: list[list[str]]) -> str:
    """Returns the config's text. `sections` and `suggestions` hold the lines of each feature."""
    datagrams = f"datagrams carry {answers.datagram_mtu} bytes here" if answers.datagram_mtu else ""
    subnet = (answers.infiniband_addresses or answers.ethernet_addresses)[0].network
    lines = [
        '# "man appliance.yaml" explains every key.',
        "version: 1",
        "",
        "ethernet:",
        "  eth0:",
        with_remark(f'    port: "{answers.ethernet_port}"', answers.ethernet_remark),
        with_remark(f"    mtu: {answers.ethernet_mtu}", "as on the switch and the hosts"),
        *([] if answers.is_bridge else [addresses_line(answers.ethernet_addresses)]),
        "",
        "infiniband:",
        "  ib0:",
        with_remark(f'    port: "{answers.guid}"', answers.infiniband_remark),
        with_remark(f"    pkey: {answers.pkey}", datagrams),
        with_remark("    mode: auto", "connects when a packet needs more"),
        *([] if answers.is_bridge else [addresses_line(answers.infiniband_addresses)]),
        "",
    ]
    if answers.is_bridge:
        lines += ["# Both sides share one subnet, so hosts need no route.", "bridges:", "  br0:"]
        lines += ["    links: [eth0, ib0]", addresses_line(answers.ethernet_addresses), ""]
    if answers.router:
        lines += ["routes:", f'  - {{to: default, via: "{answers.router}"}}', ""]
    for section in filter(None, sections):
        lines += [*section, ""]
    lines += [
        "# clamp: both ends of a TCP connection use the smaller MTU.",
        "# translate: each keeps its own, and the gateway cuts and merges.",
        f"mss: {answers.mss}",
        "",
        '# Exceptions for hosts. "applianctl set-mtu" and "set-mode" add them too.',
        "# peers:",
        f'#   - {{match: "{subnet[-1] - 1}", mtu: 1500}}',
    ]
    for suggestion in filter(None, suggestions):
        lines += ["", *suggestion]
    return "\n".join(lines) + "\n"
