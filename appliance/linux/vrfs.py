"""Creates Linux's VRF devices, each with its own routing table. Like twins, they survive a restart of the services."""

import socket
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any

from pyroute2 import NetlinkError

from appliance.core.errors import Refused
from appliance.core.limits import MAX_VRFS
from appliance.linux.kernel import Netlink

# We recognise our VRFs by these table numbers. There are twice as many as there can be VRFs, since old and new VRFs
# may exist together during a change.
TABLES = range(7300, 7300 + 2 * MAX_VRFS)
# These bits of a tenant's packet mark are the number of its VRF's table, which is also its conntrack zone.
TABLE_BITS = 0xFFFF

# This is the highest metric that routing daemons leave alone.
LAST_RESORT_METRIC = 4278198272


def _table_of(interface: Any) -> int | None:
    is_vrf = interface.get_nested("IFLA_LINKINFO", "IFLA_INFO_KIND") == "vrf"
    table = interface.get_nested("IFLA_LINKINFO", "IFLA_INFO_DATA", "IFLA_VRF_TABLE") if is_vrf else None
    return table if table in TABLES else None


def _last_resort(netlink: Netlink, command: str, table: int) -> None:
    """Adds or deletes a VRF's unreachable default routes, which keep a look-up from going on to the main table."""
    for family, everything in ((socket.AF_INET, "0.0.0.0/0"), (socket.AF_INET6, "::/0")):
        netlink.route(
            command, family=family, dst=everything, table=table, type="unreachable", priority=LAST_RESORT_METRIC
        )


def name_is_taken(name: str) -> Refused:
    return Refused(f"Linux already has an interface called {name}", "give the VRF another name")


def set_up_vrfs(netlink: Netlink, names: Collection[str], former: Mapping[str, int]) -> dict[str, int]:
    """Creates and deletes our VRFs until exactly these exist, and returns the table of each.

    A VRF gets its `former` table back if that is free. Its flows then survive a removal that is rolled back.
    """
    interfaces = {each.get_attr("IFLA_IFNAME"): each for each in netlink.get_links()}
    tables = {name: table for name, each in interfaces.items() if (table := _table_of(each))}
    free = set(TABLES).difference(tables.values())
    returning = {name: former[name] for name in names if former.get(name) in free}
    unused = iter(sorted(free.difference(returning.values())))
    for name in tables.keys() - names:
        with suppress(NetlinkError):  # Someone has already removed the route by hand.
            _last_resort(netlink, "del", tables[name])
        netlink.link("del", index=interfaces[name]["index"])
        del tables[name]
    for name in sorted(names):
        if name in interfaces and name not in tables:
            raise name_is_taken(name)
        if name not in tables:
            tables[name] = returning.get(name) or next(unused)
            netlink.link("add", ifname=name, kind="vrf", vrf_table=tables[name])
        _last_resort(netlink, "replace", tables[name])
        netlink.link("set", index=index_of_vrf(netlink, name), state="up")
    return tables


def index_of_vrf(netlink: Netlink, name: str) -> int:
    with suppress(NetlinkError):
        if _table_of(interface := netlink.link("get", ifname=name)[0]):
            return int(interface["index"])
    raise Refused(f"Linux has no VRF called {name}", 'see "applianctl status"')
