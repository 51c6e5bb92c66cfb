"""What several of this feature's sections have in common."""

from typing import Literal

from appliance.config import kinds, values
from appliance.config.keys import Kind
from appliance.config.model import Config
from appliance.core.addresses import IPAddress
from appliance.core.errors import Refused
from appliance.core.limits import MAX_CONNECTED_MTU

# This is the MTU to tell hosts. With "auto" it is one that all hosts of the link can use, and with None there is none.
ToldMtu = int | Literal["auto"] | None


def _parse_ipv4(text: str) -> IPAddress:
    if (address := values.parse_address(text)).version != 4:
        raise Refused(f"{text} is an IPv6 address", "DHCP is for IPv4 here")
    return address


def parse_name(text: str) -> str:
    if ":" in text or not any(map(str.isalpha, text)):
        raise Refused(f'"{text}" is not a name', "write it like node11 or cluster.example.org")
    return values.parse_host(text).removesuffix(".")


def told_mtu(least: int) -> Kind:
    def parse(text: str) -> ToldMtu:
        mtu: ToldMtu = None if values.is_off(text) else values.parse_mtu(text) or "auto"
        if isinstance(mtu, int) and mtu < least:
            raise Refused(f"MTU {mtu} is too small to announce", f"use {least} or more")
        return mtu

    return kinds.scalar(parse, kinds.between(least, MAX_CONNECTED_MTU, "auto", "off", also="9k"))


IPV4 = kinds.scalar(_parse_ipv4)


def virtual_by_link(config: Config) -> dict[str, list[IPAddress]]:
    found: dict[str, list[IPAddress]] = {}
    for each in (each for group in config.virtual_groups for each in group.addresses):
        found.setdefault(each.link, []).append(each.address)
    return found


def virtual_by_vrf(config: Config) -> dict[str | None, list[IPAddress]]:
    found: dict[str | None, list[IPAddress]] = {}
    for link, addresses in virtual_by_link(config).items():
        found.setdefault(config.vrf_of(link), []).extend(addresses)
    return found


def is_virtual(address: IPAddress) -> str:
    """Returns the message for a setting that names a virtual address."""
    return f"{address} is a virtual address of the gateway"


def arriving_in(config: Config, vrf: str | None) -> str:
    """Returns the nftables match for unicast packets from any link of a VRF."""
    names = ", ".join(f'"{name}"' for name in ([vrf] if vrf else config.links_in(None)))
    return f"iifname {{ {names} }}"
