"""Builds the largest configs that the limits allow.

Each function returns one section, to be appended to `LINKS`. The result stays just below the limit on a file's size, so
that a command can still add to it.
"""

from collections.abc import Iterable
from ipaddress import IPv4Address, IPv4Network, IPv6Address
from itertools import count, islice

from appliance.config.syntax.document import MAX_FILE_SIZE
from appliance.features.netfilter.config.firewall import MAX_FIREWALL_RULES

LINKS = """\
version: 1
ethernet:
  eth0: {port: "0000:03:00.0", addresses: [192.0.2.1/24, "2001:db8:e::1/64"]}
infiniband:
  ib0: {addresses: [198.18.0.1/18, "2001:db8:b::1/64"]}
"""
# "rows" puts each entry on one line, "block" gives each key or list item its own line, and "flow" puts the whole list
# on one line.
STYLES = "rows", "block", "flow"
ROOM = MAX_FILE_SIZE - 2**14
MAX_ROUTES = 200_000
FIRST_HOST = IPv4Address("10.0.0.0")

Entry = dict[str, object]


def routes(style: str = "rows", number: int = MAX_ROUTES) -> str:
    """Returns a section of routes. Four in five are IPv4, and each leads through one of 100 routers."""

    def route(place: int) -> Entry:
        router = 10 + place % 100
        if place % 5:
            to, via = f"{FIRST_HOST + place}/32", f"192.0.2.{router}"
        else:
            to, via = f"{IPv6Address('2001:db8:1000::') + (place // 5 << 64)}/64", f"2001:db8:e::{router}"
        settings = {"mtu": 1400} if style == "block" else {"link": "eth0", "mtu": 1400, "metric": 200}
        return {"to": to, "via": via, **settings}

    return _section("routes:", map(route, range(number)), style)


def peers(style: str = "rows", number: int | None = None) -> str:
    """Returns one peer rule for each address from `FIRST_HOST` on. By default there are as many as the file holds."""
    return _section("peers:", ({"match": FIRST_HOST + place, "mtu": 1400} for place in islice(count(), number)), style)


def leases(style: str = "rows", number: int | None = None, subnet: str = "198.18.0.0/18") -> str:
    """Returns fixed DHCP leases, by default one for each free address of ib0. Those do not nearly fill the file."""
    hosts = islice(islice(IPv4Network(subnet).hosts(), 1, None), number)
    entries = (
        {"match": f"0x0002c903{place:08x}", "address": address, "name": f"node{place}"}
        for place, address in enumerate(hosts)
    )
    return _section("dhcp:\n  ib0:\n    leases:", entries, style, indent="      ")


def firewall_rules(style: str = "rows", number: int = MAX_FIREWALL_RULES, addresses: int | None = None) -> str:
    """Returns firewall rules that each deny their own list of addresses, no two of which are adjacent.

    By default the lists are as long as the file's size allows.
    """
    each = addresses or (ROOM // MAX_FIREWALL_RULES - 100) // (24 if style == "block" else 15)

    def rule(place: int) -> Entry:
        sources = [FIRST_HOST + 2 * (place * each + offset) for offset in range(each)]
        return {"action": "deny", "from": sources, "to": "ib0", "ports": place + 1}

    return _section("firewall:\n  rules:", map(rule, range(number)), style, indent="    ")


def _section(head: str, entries: Iterable[Entry], style: str, indent: str = "  ") -> str:
    """Returns a section with as many of the entries as the file has room for."""
    parts, size = [], len(head)
    for entry in entries:
        written = _block(entry, f"\n{indent}  ") if style == "block" else _row(entry)
        part = f"{written}, " if style == "flow" else f"\n{indent}- {written}"
        if (size := size + len(part)) > ROOM:
            break
        parts.append(part)
    return f"{head} [{''.join(parts).removesuffix(', ')}]\n" if style == "flow" else f"{head}{''.join(parts)}\n"


def _row(value: object) -> str:
    if isinstance(value, dict):
        return f"{{{', '.join(f'{key}: {_row(each)}' for key, each in value.items())}}}"
    return f"[{', '.join(map(str, value))}]" if isinstance(value, list) else str(value)


def _block(entry: Entry, new_line: str) -> str:
    def written(value: object) -> str:
        return "".join(f"{new_line}  - {each}" for each in value) if isinstance(value, list) else f" {value}"

    return new_line.join(f"{key}:{written(value)}" for key, value in entry.items())
