"""Tests that the manual and the dataplane's headers agree with the declarations in Python."""

import re

import pytest

from appliance.config.history import MAX_REVISIONS
from appliance.config.model import MAX_NEXT_HOPS
from appliance.config.peer_rules import MAX_RULE_RATES
from appliance.config.syntax.document import MAX_FILE_SIZE
from appliance.core import limits
from appliance.core.backups import MAX_BACKUP_SIZE
from appliance.core.logs import MAX_EVENTS
from appliance.fabric.cm.inbound import MAX_PER_PORT, MAX_UNCONFIRMED_PER_PORT
from appliance.fabric.sa.groups import MAX_SEND_ONLY
from appliance.features.backup import archive
from appliance.features.dhcp.config import options
from appliance.features.frr.config import MAX_BGP_NEIGHBOURS
from appliance.features.https_api import limits as api
from appliance.features.multicast.config import MAX_STATIC_GROUPS
from appliance.features.multicast.querier import MAX_GROUPS, MAX_GROUPS_OF_VRF
from appliance.features.netfilter.config.firewall import MAX_FILTERED_VALUES, MAX_FIREWALL_RULES, MAX_RULES_IN_ALL_VRFS
from appliance.features.netfilter.config.nat import MAX_DESTINATIONS, MAX_POOL
from appliance.features.redundancy.config.addresses import MAX_VIRTUAL_ADDRESSES
from appliance.features.redundancy.config.groups import MAX_ELECTION_LINKS, MAX_REDUNDANCY_GROUPS
from appliance.features.redundancy.partners import MAX_HOSTS
from appliance.features.redundancy.shares import PLACES
from appliance.features.sflow.back_off import MAX_SAMPLES_A_SECOND
from appliance.features.sflow.config import MAX_COLLECTORS
from appliance.features.snmp import config as snmp
from appliance.features.users.config import MAX_ACCOUNTS
from appliance.peers.resolver import MAX_QUEUED
from tests.support.daemon.terminal import ROOT
from tests.unit.configs import declarations

PAGES = sorted(ROOT.glob("docs/*.md"))


def tables_in(page):
    """Yields each table on the page as a list of rows, with the heading first."""
    for table in re.findall(r"(?:^\|.*\n)+", page.read_text(), re.MULTILINE):
        heading, _, *rows = ([cell.strip() for cell in line.split("|")[1:-1]] for line in table.splitlines())
        yield [heading, *rows]


def in_c(name):
    headers = "".join(path.read_text() for path in ROOT.glob("dataplane/*/*.h"))
    [terms] = re.findall(rf"\b{name} = ([\d +]+)", headers)
    return sum(map(int, terms.split("+")))


KEY_TABLES = [
    (page, table)
    for page in PAGES
    for table in tables_in(page)
    if table[0][:2] in (["Key", "Default"], ["Key of a rule", "Default"], ["Key under `flows`", "Default"])
]


@pytest.mark.parametrize(("page", "table"), KEY_TABLES, ids=[page.stem for page, _ in KEY_TABLES])
def test_a_table_of_keys_has_the_declared_keys_and_defaults(page, table):
    cells = {name: row[1].replace("`", "") for row in table[1:] for name in re.findall(r"`(\w+)`", row[0])}
    keys = min((each for each in declarations() if cells.keys() <= each.keys()), key=len)
    assert [name for name in keys if f"`{name}`" not in page.read_text()] == []
    for name, cell in cells.items():
        if keys[name].is_required:
            assert cell == "required", name
        elif keys[name].default and cell:  # An empty cell refers to another table.
            assert cell.partition(",")[0] == keys[name].default, name


def test_the_manual_names_every_key():
    manual = "".join(page.read_text() for page in PAGES)
    assert {name for keys in declarations() for name in keys if not re.search(rf"`{name}`|\b{name}:", manual)} == set()


def test_python_has_the_limits_of_the_dataplane():
    assert {name: value for name, value in vars(limits).items() if name.isupper()} == {
        "MAX_WORKERS": in_c("WORKER_MAX"),
        "MAX_LINKS": in_c("LINK_MAX"),
        "MAX_VRFS": in_c("VRF_MAX") - 1,  # The one is the default VRF.
        "MAX_MEMBERS": in_c("MEMBER_MAX"),
        "MAX_PORTS": in_c("PORT_MAX"),
        "MAX_ROUTER_ADDRESSES": in_c("ROUTER_ADDRESS_MAX"),
        "SHARE_COUNT": in_c("SHARE_COUNT"),
        "MAX_ROUTES": in_c("ROUTE_MAX"),
        "MAX_MULTIPATH": in_c("MULTIPATH_MAX"),
        "MAX_NEIGHBOURS": in_c("NEIGHBOUR_MAX"),
        "MAX_PEERS": in_c("PEER_MAX"),
        "MAX_CONNECTIONS": (in_c("CONNECTION_MAX") - 256) // 2,  # The 256 are for connections that are closing.
        "MAX_OFFLOADED_FLOWS": in_c("OFFLOADED_FLOW_MAX"),
        "MAX_PUNT_FILTERS": in_c("PUNT_FILTER_MAX"),
        "MAX_PUNT_PREFIXES": in_c("MATCH_PREFIX_MAX"),
        "MIN_DATAGRAM_RECEIVES": in_c("DATAGRAM_RECEIVES_MIN"),
        "MAX_DATAGRAM_RECEIVES": in_c("DATAGRAM_RECEIVES_MAX"),
        "SPARE_RING_DIVISOR": in_c("SPARE_RING_DIVISOR"),
        "MAX_ETHERNET_MTU": in_c("ETHERNET_MTU_MAX"),
        "MAX_DATAGRAM_MTU": in_c("DATAGRAM_MTU_MAX"),
        "MAX_CONNECTED_MTU": in_c("CONNECTED_MTU_MAX"),
    }


def test_the_page_of_limits_has_the_figures_of_the_code():
    tables = *tables_in(ROOT / "docs/limits.md"), *tables_in(ROOT / "docs/api.md")
    rows = {row[0]: row[1] for table in tables for row in table}
    wanted = {
        "Links and bridges together": [limits.MAX_LINKS],
        "Ports of one link": [limits.MAX_PORTS],
        "Routes with the same destination and metric": [MAX_NEXT_HOPS],
        "Workers": [limits.MAX_WORKERS],
        "Static multicast groups": [MAX_STATIC_GROUPS],
        "Firewall rules": [MAX_FIREWALL_RULES, MAX_RULES_IN_ALL_VRFS],
        "VRFs, besides the default one": [limits.MAX_VRFS],
        "Members of one bridge": [limits.MAX_MEMBERS],
        "Prefixes under `to` of a NAT rule": [MAX_DESTINATIONS],
        "Rates of `peers` rules, in all VRFs together": [MAX_RULE_RATES],
        "Routes that DHCP announces on one link": [options.MAX_ROUTES],
        "Links on which a group elects its master": [MAX_ELECTION_LINKS],
        "Prefixes, ports and protocols in all rules, if there is a bridge or multicast": [MAX_FILTERED_VALUES],
        "Addresses in a NAT pool": [MAX_POOL],
        "BGP neighbours": [MAX_BGP_NEIGHBOURS],
        "Redundancy groups": [MAX_REDUNDANCY_GROUPS],
        "Gateways that balance one group": [PLACES],
        "Virtual addresses of one group on one link": [MAX_VIRTUAL_ADDRESSES],
        "Accounts": [MAX_ACCOUNTS],
        "SNMP users, and receivers of traps": [snmp.MAX_USERS],
        "sFlow collectors": [MAX_COLLECTORS],
        "A backup": [MAX_BACKUP_SIZE >> 20, archive.MAX_UNPACKED >> 20, archive.MAX_FILES],
        "Samples for sFlow": [MAX_SAMPLES_A_SECOND],
        "A request": [api.MAX_BODY >> 20, api.LARGE_BODY >> 20],
        "Calls of one certificate": [api.CALLS_A_SECOND, api.BURST],
        "Calls that run at once": [api.MAX_CALLS, api.MAX_CALLS_OF_CLIENT],
        "Connections": [api.MAX_CONNECTIONS, api.MAX_CONNECTIONS_OF_ADDRESS],
        "The file": [MAX_FILE_SIZE >> 20],
        "Routes of each family": [limits.MAX_ROUTES],
        "Different next hops, or sets of them": [in_c("NEXT_HOP_MAX") - 1],
        "Next hops of one route": [limits.MAX_MULTIPATH],
        "Neighbours": [limits.MAX_NEIGHBOURS],
        "Peers": [limits.MAX_PEERS],
        "Connections from peers": [limits.MAX_CONNECTIONS],
        "Connections from one port": [MAX_PER_PORT, MAX_UNCONFIRMED_PER_PORT],
        "TCP connections under `mss: translate`": [in_c("MSS_SESSION_MAX")],
        "Multicast groups": [in_c("GROUP_MAX"), MAX_GROUPS, MAX_GROUPS_OF_VRF],
        "Groups that a link only sends to": [MAX_SEND_ONLY],
        "Hosts that a gateway names to its partners": [MAX_HOSTS, MAX_QUEUED],
        "Revisions of the config": [MAX_REVISIONS],
        "Events that applianced remembers": [MAX_EVENTS],
    }
    stated = {
        name: [*map(int, re.findall(r"\d+", rows[name].replace(",", "")))][: len(wanted[name])] for name in wanted
    }
    assert stated == wanted
