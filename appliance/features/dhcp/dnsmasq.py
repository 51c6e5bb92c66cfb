"""Writes dnsmasq's config from the sections `dhcp` and `dns`, and reads the leases that dnsmasq has given."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import Any

from appliance.config.model import Config
from appliance.config.scalars import Guid
from appliance.core.addresses import AddressRange, IPAddress, IPInterface, IPNetwork, format_guid
from appliance.core.text import plain
from appliance.features.dhcp.config import DHCP, DNS, DhcpConfig

LEASES = Path("/var/lib/appliance-dnsmasq/leases")

_MOST_LEASES = 65536
# On IPoIB, a DHCP request has no hardware address, only a client identifier (RFC 4390). Two kinds of client send one of
# these prefixes followed by the port GUID. The first is systemd-networkd with ClientIdentifier=mac, and the second is
# Mellanox's boot firmware.
_BY_LINK_TYPE, _BY_DUID = "20", "ff:00:00:00:00:00:02:00:00:02:c9:00"
# dnsmasq takes the two identifiers for different clients. A booted system therefore cannot get its address until the
# firmware's lease has ended, so that lease is short.
_FIRMWARE_LEASE = "2m"


def config_file(config: Config, offered_servers: Sequence[IPAddress]) -> str | None:
    """Returns the text of dnsmasq's config, or None if dnsmasq is not needed.

    `offered_servers` are the name servers that the gateway has learnt as a DHCP client.
    """
    if not (DHCP.of(config) or DNS.of(config).links):
        return None
    lines = ["bind-dynamic", "except-interface=lo", "no-hosts", "quiet-dhcp"]
    lines += [
        f"interface={name}" for name in dict.fromkeys([*DNS.of(config).links, *(each.link for each in DHCP.of(config))])
    ]
    if not DNS.of(config).links:
        lines.append("port=0")
    elif servers := DNS.of(config).servers or offered_servers:
        lines += ["no-resolv", *(f"server={server}" for server in servers)]
    lines += ["cache-size=10000", "dns-forward-max=1024", f"dhcp-lease-max={_MOST_LEASES}", f"dhcp-leasefile={LEASES}"]
    own = {link.name: [each for each in link.addresses if each.version == 4] for link in config.twinned}
    for dhcp in DHCP.of(config):
        lines += [f"dhcp-relay={own[dhcp.link][0].ip},{server}" for server in dhcp.relay]
        virtual = [each for each in config.virtual_on(dhcp.link) if each.version == 4]
        lines += () if dhcp.relay else _server(dhcp, own[dhcp.link], virtual, dhcp.link in DNS.of(config).links)
    return "\n".join(lines) + "\n"


def _server(
    dhcp: DhcpConfig, own: Sequence[IPInterface], virtual: Sequence[IPAddress], forwards_dns: bool
) -> Iterator[str]:
    # In a group, hosts must get a virtual address as their router, because it moves with the master. This picks the
    # first virtual address in each subnet.
    shared = {each.network: address for address in reversed(virtual) for each in own if address in each.network}
    leases = [lease for lease in dhcp.leases if lease.address not in virtual]

    def marking(subnet: IPNetwork) -> str:
        return f"set:_via_{shared[subnet]}," if subnet in shared else ""

    def pool(condition: str, first: IPAddress, last: IPAddress) -> str:
        subnet = next(each.network for each in own if first in each.network)
        return f"dhcp-range=tag:{condition},{marking(subnet)}{first},{last},{subnet.netmask},{dhcp.lease_seconds}"

    for subnet in dict.fromkeys(each.network for each in own):
        yield f"dhcp-range={marking(subnet)}{subnet[0]},static,{subnet.netmask},{dhcp.lease_seconds}"
        if dhcp.domain:
            yield f"domain={dhcp.domain},{subnet}"
    for address in shared.values():
        yield f"dhcp-option=tag:_via_{address},option:router,{address}"
        if forwards_dns and not dhcp.dns:
            yield f"dhcp-option=tag:_via_{address},option:dns-server,{address}"
    if dhcp.dns or not forwards_dns:  # dnsmasq tags a request with the name of its interface.
        yield ",".join([f"dhcp-option=tag:{dhcp.link}", "option:dns-server", *map(str, dhcp.dns)])
    if dhcp.range:
        taken = [*virtual, *(lease.address for lease in leases)]
        yield from (pool(f"!{_fixed(dhcp)}", *part) for part in _without(dhcp.range, taken))
    for lease in leases:
        name = [lease.name] if lease.name else []
        if not isinstance(lease.match, Guid):
            yield ",".join([f"dhcp-host={lease.match}", str(lease.address), *name])
            continue
        # dnsmasq allows an address in only one dhcp-host line, but a GUID has two identifiers. So both lines set a tag,
        # and the tag selects a range that holds only this address.
        guid, tags = lease.match.value.to_bytes(8).hex(":"), [f"set:{_fixed(dhcp)}", f"set:{lease.address}"]
        yield ",".join([f"dhcp-host=id:{_BY_LINK_TYPE}:{guid}", f"tag:{dhcp.link}", *tags, *name])
        yield ",".join([f"dhcp-host=id:{_BY_DUID}:{guid}", f"tag:{dhcp.link}", *tags, *name, _FIRMWARE_LEASE])
        yield pool(str(lease.address), lease.address, lease.address)


def _fixed(dhcp: DhcpConfig) -> str:
    """Returns the tag for the link's clients that have a fixed lease by GUID.

    dnsmasq also uses the names of interfaces as tags, so this one has a form that no link's name can have.
    """
    return f"_fixed_on_{dhcp.link}"


def _without(hosts: AddressRange, others: Sequence[IPAddress]) -> Iterator[tuple[IPAddress, IPAddress]]:
    """Yields the first and last address of each part of `hosts` that remains when `others` are taken out."""
    taken = sorted((address for address in others if address in hosts), key=int)
    for before, after in pairwise([hosts.first - 1, *taken, hosts.last + 1]):
        if before + 1 != after:
            yield before + 1, after - 1


def read_leases(file: Path) -> list[dict[str, Any]]:
    found = []
    with suppress(FileNotFoundError):
        for words in map(str.split, file.read_text(errors="replace").splitlines()):
            # dnsmasq rewrites the file in place, so a line may be incomplete.
            if len(words) == 5 and words[0].isdigit():
                expires, mac, address, name, identifier = words
                start, guid = identifier[:-24], identifier[-23:].replace(":", "")
                found.append(
                    {
                        "address": address,
                        "name": None if name == "*" else plain(name),
                        "guid": format_guid(int(guid, 16)) if start in {_BY_LINK_TYPE, _BY_DUID} else None,
                        "mac": mac if len(mac) == 17 else None,
                        "client_id": None if identifier == "*" else identifier,
                        "expires": int(expires),
                    }
                )
    return found
