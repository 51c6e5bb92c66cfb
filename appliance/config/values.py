"""Parses values as administrators write them, both in the config file and on the command line.

Each parser takes the text as it was typed. YAML's own types are never used, because YAML reads some GUIDs as infinity,
some MACs as base-60 numbers and `off` as false.
"""

import re
from contextlib import suppress
from enum import StrEnum
from functools import lru_cache
from ipaddress import IPv4Interface, IPv4Network, IPv6Address, IPv6Interface, IPv6Network, ip_address
from typing import TypeVar

from appliance.config.scalars import (
    MAX_CPU,
    MIN_MTU,
    Bond,
    DefaultRoutes,
    DevicePort,
    EthernetPort,
    Guid,
    InfinibandBond,
    InfinibandPort,
    MacPort,
    Match,
    Mode,
    Mss,
    NamedPort,
    Pause,
    PciPort,
    RuleMatch,
    Target,
)
from appliance.core.addresses import (
    FULL_MEMBER,
    PARTITION_MASK,
    AddressRange,
    IPAddress,
    IPInterface,
    IPNetwork,
    guid_of,
    looks_like_gid,
    prefixes_of,
)
from appliance.core.errors import Refused, suggestion
from appliance.core.limits import MAX_CONNECTED_MTU

Choice = TypeVar("Choice", bound=StrEnum)

# This is the size of the cache for values that large configs repeat, such as the next hops of their routes.
REMEMBERED = 4096

_INTERFACE_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_.-]{0,14}")
_HOST_NAME = re.compile(r"(?=.{1,253}$)([a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?(\.|$))+", re.ASCII | re.IGNORECASE)
_PCI_PORT = re.compile(r"(?:([0-9a-f]{4,5}):)?([0-9a-f]{2}:[01][0-9a-f]\.[0-7])(?:/([1-9]))?")
_MAC = re.compile(r"[0-9a-f]{2}([:-][0-9a-f]{2}){5}|[0-9a-f]{4}(\.[0-9a-f]{4}){2}|[0-9a-f]{12}")
_GUID = re.compile(
    r"""0x[0-9a-f]{11,16}                  # the leading zeros are often left out
      | [0-9a-f]{16}
      | [0-9a-f]{4}(:[0-9a-f]{4}){3}
      | [0-9a-f]{2}([:-][0-9a-f]{2}){7}
      | [0-9a-f]{2}(:[0-9a-f]{2}){19}      # a link address ends in the GUID
    """,
    re.VERBOSE,
)
_FULL_GID = re.compile(r"fe[89a-f][0-9a-f](:[0-9a-f]{4}){7}")
_RANGE = re.compile(r"([0-9a-f]{0,4}[.:][0-9a-f.:]{1,45}) ?- ?([0-9a-f.:]{1,45})")
_RANGE_HINT = "write it like 198.51.100.10-198.51.100.20, or 198.51.100.10-20"
_GUID_HINT = "write the 16 hex digits that ibstat shows as Port GUID, such as 0x0002c90300a1b2c3"
_DEFAULT_ROUTES: dict[int, IPNetwork] = {4: IPv4Network("0.0.0.0/0"), 6: IPv6Network("::/0")}
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400}
PROTOCOLS = "tcp", "udp", "icmp", "sctp", "gre", "esp"
_BY_NUMBER = {1: "icmp", 6: "tcp", 17: "udp", 47: "gre", 50: "esp", 58: "icmp", 132: "sctp"}
_MODES = {mode.value: mode for mode in Mode} | {"cm": Mode.CONNECTED, "ud": Mode.DATAGRAM}


def parse_link_name(text: str) -> str:
    if not _INTERFACE_NAME.fullmatch(text):
        raise Refused(f'"{text}" cannot name a link', "use a letter, then up to 14 letters, digits, '.', '_' or '-'")
    if text in {"lo", "all", "default"}:
        raise Refused(f'Linux keeps the name "{text}" for itself', "give the link another name")
    return text


def parse_number(text: str, what: str, least: int, most: int) -> int:
    if not (text.isascii() and text.isdigit() and len(text) <= 10) or not least <= int(text) <= most:
        raise Refused(f'"{text}" is not a valid {what}', f"use a whole number from {least} to {most}")
    return int(text)


def parse_number_or_auto(text: str, what: str, least: int, most: int) -> int | None:
    try:
        return None if text.lower() == "auto" else parse_number(text, what, least, most)
    except Refused as refusal:
        raise Refused(refusal.message, f"{refusal.hint}, or auto") from None


def parse_seconds(text: str) -> int:
    found = re.fullmatch(r"([0-9]{1,9}) ?([smhd]?)", text.lower())
    if not found or not int(found[1]):
        raise Refused(f'"{text}" is not a length of time', "write a number of seconds, or like 5m, 2h or 1d")
    return int(found[1]) * _SECONDS[found[2] or "s"]


def parse_cpus(text: str) -> list[int]:
    """Parses a list of CPUs as Linux writes it, such as 2, 2-5 or 2-5,8."""
    cpus: list[int] = []
    for part in text.split(","):
        found = re.fullmatch(r"([0-9]{1,4})(?:-([0-9]{1,4}))?", part.strip())
        if not found or not int(found[1]) <= int(found[2] or found[1]) <= MAX_CPU:
            raise Refused(f'"{text}" is not a CPU or a range of CPUs', f"write it like 2 or 2-5, up to {MAX_CPU}")
        cpus += range(int(found[1]), int(found[2] or found[1]) + 1)
        if len(cpus) > MAX_CPU + 1:
            raise Refused("this names some CPUs twice", "name each CPU once")
    return cpus


@lru_cache(REMEMBERED)
def parse_mtu(text: str) -> int | None:
    """Parses an MTU, and returns None for `auto`."""
    word = text.lower()
    if word == "auto":
        return None
    if word == "9k":
        return 9000
    hint = f"use a number from {MIN_MTU} to {MAX_CONNECTED_MTU}, or auto"
    if meant := {"2k": 2044, "4k": 4092, "64k": MAX_CONNECTED_MTU}.get(word):
        raise Refused(f'"{text}" is ambiguous as an MTU', f"write the IP MTU in bytes, which on InfiniBand is {meant}")
    if not re.fullmatch(r"[0-9]{1,20}", word):
        raise Refused(f'"{text}" is not an MTU', hint)
    if int(word) < MIN_MTU:
        raise Refused(f"MTU {word} is too small", hint)
    if int(word) > MAX_CONNECTED_MTU:
        raise Refused(f"MTU {word} is too large", hint)
    return int(word)


def parse_mode(text: str) -> Mode:
    if mode := _MODES.get(text.lower()):
        return mode
    raise Refused(f'"{text}" is not a mode', suggestion(text, Mode))


def is_off(text: str) -> bool:
    # Tools that rewrite YAML turn `off` into `false`.
    return text.lower() in {"off", "false", "no"}


def parse_switch(text: str, hint: str = "write one of the two") -> bool:
    if not (is_off(text) or text.lower() in {"on", "true", "yes"}):
        raise Refused(f'"{text}" is neither on nor off', hint)
    return not is_off(text)


def parse_file(text: str, example: str) -> str:
    if not re.fullmatch(r"/[\w./@+-]{1,200}", text, re.ASCII):
        raise Refused(f'"{text}" is not the plain, full path of one file', f"write it like {example}")
    return text


def parse_choice(text: str, choices: type[Choice], what: str) -> Choice:
    try:
        return choices("off" if is_off(text) else text.lower())
    except ValueError:
        raise Refused(f'"{text}" is not {what}', suggestion(text, choices)) from None


def parse_mss(text: str) -> Mss:
    return parse_choice(text, Mss, "a setting of mss")


def parse_host(text: str) -> str:
    """Parses a server's host name or IP address."""
    if ":" in text or re.fullmatch(r"[0-9./]+", text):
        return str(parse_address(text))
    if not _HOST_NAME.fullmatch(text):
        raise Refused(f'"{text}" is not a host name or address', "write it like time.example.org or 203.0.113.5")
    return text.lower()


def parse_pkey(text: str) -> int:
    word = text.lower()
    if re.fullmatch(r"[0-9]{1,5}", word) and int(word) <= 0xFFFF:
        if len(word) == 5:
            word = hex(int(word))  # Five digits are too many for hex, so a tool has written the P_Key in decimal.
        elif int(word) > 9:
            raise Refused(
                f"P_Key {text} could be hex or decimal", f"write 0x{word} for hex, or {int(word):#06x} for decimal"
            )
    if not re.fullmatch(r"(0x)?[0-9a-f]{1,4}", word):
        raise Refused(f'"{text}" is not a P_Key', "write up to four hex digits, such as 0x8001")
    if not int(word, 16) & PARTITION_MASK:
        raise Refused(f"P_Key {text} names no partition", "use 0x0001 to 0x7fff; the default partition is 0x7fff")
    return int(word, 16) | FULL_MEMBER


def _as_guid(text: str) -> Guid | None:
    word = text.lower()
    if word.startswith("guid:"):
        word = word.removeprefix("guid:").strip()
        return _as_guid(word) if _GUID.fullmatch(word) else _gid_as_guid(word)
    if _GUID.fullmatch(word):
        return Guid(int(re.sub("0x|[:-]", "", word)[-16:], 16))
    if word.startswith("0x"):
        raise Refused(f'"{text}" is not a GUID', _GUID_HINT)
    return None


def _gid_as_guid(text: str) -> Guid:
    try:
        return Guid(guid_of(IPv6Address(text)))
    except ValueError:
        raise Refused(f'"{text}" is not a GUID', _GUID_HINT) from None


def _as_pci_port(text: str) -> PciPort | None:
    pci = _PCI_PORT.fullmatch(text.lower())
    return PciPort(f"{pci[1] or '0000'}:{pci[2]}", int(pci[3] or 1)) if pci else None


def parse_ethernet_port(text: str) -> EthernetPort:
    word = text.lower()
    if pci := _as_pci_port(text):
        return pci
    if _MAC.fullmatch(word):
        return MacPort(bytes.fromhex(re.sub(r"[:.-]", "", word)).hex(":"))
    if _INTERFACE_NAME.fullmatch(text):
        return NamedPort(text)
    raise Refused(
        f'"{text}" is not an Ethernet port', "use a PCI address such as 0000:03:00.0, a MAC, or the kernel's name"
    )


def parse_infiniband_port(text: str) -> InfinibandPort:
    if port := _as_pci_port(text) or _as_guid(text):
        return port
    if "::" in text or text.count(":") == 7:
        return _gid_as_guid(text)
    if named := re.fullmatch(r"([A-Za-z][\w.-]{0,62})(?:[/:]([1-9][0-9]?))?", text, re.ASCII):
        return DevicePort(named[1], int(named[2] or 1))
    raise Refused(
        f'"{text}" is not an InfiniBand port', "use its port GUID, its PCI address, or device/port such as mlx5_0/1"
    )


def _ip_interface(text: str, what: str, hint: str) -> IPInterface:
    try:
        if "%" not in text:
            return IPv6Interface(text) if ":" in text else IPv4Interface(text)
    except ValueError:
        pass
    raise Refused(f'"{text}" is not {what}', hint)


@lru_cache(REMEMBERED)
def parse_address(text: str) -> IPAddress:
    hint = "write it like 192.0.2.254 or 2001:db8::fe"
    address = _ip_interface(text, "an IP address", hint).ip
    if "/" in text:
        raise Refused(f"{text} is a prefix, not an address", f"write {address}")
    if address.is_multicast or address.is_unspecified or address.is_loopback:
        raise Refused(f"{text} is not the address of a host", hint)
    return address


def parse_own_address(text: str) -> IPAddress:
    if text in {"127.0.0.1", "::1"}:
        return ip_address(text)
    if text in {"0.0.0.0", "::", "*"}:
        raise Refused(f"{text} would listen on every link", "name one address of the gateway")
    address = parse_address(text)
    if address.version == 6 and address.is_link_local:
        raise Refused(f"{text} could be on any link", "use an address that is not link-local")
    return address


def parse_endpoint(text: str, usual_port: int) -> tuple[IPAddress, int]:
    found = re.fullmatch(r"\[(.*)\](?::(.*))?|([^:]*):([^:]*)", text)
    host = (found[1] or found[3] or "") if found else text
    address = parse_address(host) if host in {"0.0.0.0", "::", "*"} else parse_own_address(host)
    port = found and (found[2] or found[4])
    return address, parse_number(port, "port", 1, 65535) if port else usual_port


def parse_link_ip(text: str) -> IPInterface:
    address = _ip_interface(text, "an IP address", "write it like 192.0.2.1/24 or 2001:db8::1/64")
    parse_address(str(address.ip))
    if "/" not in text:
        raise Refused(f"{text} has no prefix length", f"add it, as in {text}/{24 if address.version == 4 else 64}")
    network = address.network
    if address.version == 4 and network.prefixlen < 31 and address.ip in {network[0], network[-1]}:
        raise Refused(
            f"{text} is not a host's address in its subnet",
            f"use the gateway's own address, such as {network[1]}/{network.prefixlen}",
        )
    return address


def parse_prefix(text: str) -> IPNetwork:
    return _prefix(text, "an IP address or prefix", "write it like 192.0.2.0/24 or 2001:db8::/64")


def _prefix(text: str, what: str, hint: str) -> IPNetwork:
    # A network keeps the very string that it is given if that has no prefix length. Keeping a node's string would stop
    # the memory around it from being freed, so a new string is made.
    whole = text if "/" in text else f"{text}/{128 if ':' in text else 32}"
    try:
        if "%" not in text:
            return IPv6Network(whole) if ":" in text else IPv4Network(whole)
    except ValueError:
        pass
    written = _ip_interface(text, what, hint)
    raise Refused(
        f"{text} has bits set beyond its prefix length",
        f"write {written.network} for the subnet, or {written.ip} for the one host",
    )


def _as_gid(text: str) -> Guid | None:
    """Returns the GUID in a GID, or None if the text is not a GID.

    The text counts as a GID if it is written in full, as ibstatus prints it, or if it ends in a vendor's GUID. With
    /128 after it, it always counts as an IPv6 address.
    """
    if not text.startswith(("f", "F")):
        return None
    with suppress(ValueError):
        gid = IPv6Address(text)
        if not gid.scope_id and (looks_like_gid(gid) or _FULL_GID.fullmatch(text.lower())):
            return Guid(guid_of(gid))
    return None


def _as_range(text: str) -> IPNetwork | AddressRange | None:
    found = "-" in text and _RANGE.fullmatch(re.sub(r"\[([0-9]+-[0-9]+)\]$", r"\1", text.lower()))
    if not found:
        return None
    start, end = found.groups()
    if not re.search("[.:]", end):
        end = re.sub("[^.:]*$", end, start, count=1)
    try:
        first, last = ip_address(start), ip_address(end)
    except ValueError:
        raise Refused(f'"{text}" is not a range of addresses', _RANGE_HINT) from None
    if first.version != last.version:
        raise Refused(f"{text} mixes IPv4 and IPv6", _RANGE_HINT)
    if int(first) > int(last):
        raise Refused(f"the range {text} ends before it starts", f"write {last}-{first}")
    prefix, *others = prefixes_of(AddressRange(first, last))
    return AddressRange(first, last) if others else prefix


def parse_match(text: str) -> Match:
    hint = "write it like 198.51.100.7, 198.51.100.10-20, 198.51.100.0/24 or 0x0002c90300a1b2c3"
    found = _as_guid(text) or _as_gid(text) or _as_range(text)
    return found or _prefix(text, "an IP address, a range, a prefix or a GUID", hint)


def parse_rule_match(text: str) -> RuleMatch:
    return DefaultRoutes() if text.lower() == "default" else parse_match(text)


def parse_hosts(text: str) -> IPNetwork | AddressRange:
    hint = "write it like 198.51.100.7, 198.51.100.10-20 or 198.51.100.0/24"
    return _as_range(text) or _prefix(text, "an IP address, a range or a prefix", hint)


def parse_range(text: str) -> AddressRange:
    hosts = parse_hosts(text)
    found = hosts if isinstance(hosts, AddressRange) else AddressRange(hosts[0], hosts[-1])
    for end in (found.first, found.last):
        parse_address(str(end))
    return found


def parse_guid(text: str) -> Guid:
    return _as_guid(text) or _gid_as_guid(text)


def parse_target(text: str) -> Target:
    """Parses the target of a command, which is a link's name or anything that a rule can match."""
    word = text.strip()
    return word if _INTERFACE_NAME.fullmatch(word) and word != "default" else parse_rule_match(word)


def default_route(version: int) -> IPNetwork:
    return _DEFAULT_ROUTES[version]


def parse_destination(text: str, via: IPAddress | None) -> IPNetwork:
    """Parses where a route leads. `default` has the IP version of the route's router."""
    return default_route(via.version if via else 4) if text.lower() == "default" else parse_prefix(text)


def parse_vrf(text: str) -> str | None:
    """Parses a VRF's name, and returns None for `default`."""
    try:
        return None if text == "default" else parse_link_name(text)
    except Refused as refusal:
        raise Refused(refusal.message.replace("a link", "a VRF"), refusal.hint) from None


def parse_bond(text: str) -> Bond:
    word = text.lower().replace("_", "-")
    return Bond.LACP if word == "802.3ad" else parse_choice(word, Bond, "a kind of bond")


def parse_infiniband_bond(text: str) -> InfinibandBond:
    return parse_choice(text.lower().replace("_", "-"), InfinibandBond, "a kind of bond on InfiniBand")


def parse_pause(text: str) -> Pause:
    return Pause.ON if text.lower() in {"true", "yes"} else parse_choice(text, Pause, "a setting of pause")


def parse_protocol(text: str) -> str:
    word = text.lower()
    if re.fullmatch("[0-9]+", word):
        number = parse_number(word, "protocol", 1, 255)
        return _BY_NUMBER.get(number, str(number))
    if word in {"icmpv6", "ipv6-icmp"}:
        raise Refused(f'"{text}" is part of icmp here', "write icmp, which covers both families")
    if word not in PROTOCOLS:
        raise Refused(f'"{text}" is not a protocol', suggestion(text, PROTOCOLS, "use tcp, udp, icmp or a number"))
    return word


def parse_port(text: str) -> int:
    return parse_number(text, "port", 1, 65535)
