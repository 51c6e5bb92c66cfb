"""Finds and reads the files in which dnsmasq keeps the leases that it has given."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from appliance.core.addresses import format_guid
from appliance.core.text import plain

# The units' `StateDirectory` settings name these directories too.
DIRECTORY = Path("/var/lib/appliance-dnsmasq")
_TENANTS = "vrfs"

# On IPoIB, a DHCP request has no hardware address, only a client identifier (RFC 4390). Two kinds of client send one of
# these prefixes followed by the port GUID. The first is systemd-networkd with ClientIdentifier=mac, and the second is
# Mellanox's boot firmware.
BY_LINK_TYPE, BY_DUID = "20", "ff:00:00:00:00:00:02:00:00:02:c9:00"


def file_of(vrf: str | None) -> Path:
    return DIRECTORY / _TENANTS / vrf / "leases" if vrf else DIRECTORY / "leases"


def stored_tenants() -> set[str]:
    return {path.name for path in (DIRECTORY / _TENANTS).glob("*")}


def read(vrf: str | None) -> list[dict[str, Any]]:
    found = []
    with suppress(FileNotFoundError):
        for words in map(str.split, file_of(vrf).read_text(errors="replace").splitlines()):
            # dnsmasq rewrites the file in place, so a line may be incomplete.
            if len(words) == 5 and words[0].isdigit():
                expires, mac, address, name, identifier = words
                start, guid = identifier[:-24], identifier[-23:].replace(":", "")
                found.append(
                    {
                        "address": address,
                        "name": None if name == "*" else plain(name),
                        "guid": format_guid(int(guid, 16)) if start in {BY_LINK_TYPE, BY_DUID} else None,
                        "mac": mac if len(mac) == 17 else None,
                        "client_id": None if identifier == "*" else identifier,
                        "expires": int(expires),
                        "vrf": vrf or "default",
                    }
                )
    return found
