"""Asks FRR's BGP daemon about its sessions.

This module speaks to the daemon's socket directly, as vtysh does. Starting vtysh would make `status` far too slow.
"""

import json
import socket
from pathlib import Path
from typing import Any

BGP_SOCKET = Path("/run/frr/bgpd.vty")
_TIMEOUT = 2


def _ask(path: Path, command: str) -> Any:
    """Sends a command and returns its JSON answer. bgpd ends each answer with three zero bytes and a status byte."""
    answer = b""
    with socket.socket(socket.AF_UNIX) as vty:
        vty.settimeout(_TIMEOUT)
        vty.connect(str(path))
        vty.sendall(command.encode() + b"\0")
        while answer[-4:-1] != b"\0\0\0" and (more := vty.recv(65536)):
            answer += more
    return json.loads(answer[:-4])


def read_sessions(path: Path) -> list[dict[str, Any]]:
    """Returns the BGP sessions. It raises OSError or ValueError if the daemon does not answer properly."""
    sessions: dict[tuple[str, str], dict[str, Any]] = {}
    instances = _ask(path, "show bgp vrf all summary json")
    for vrf, family in ((vrf, family) for vrf, families in instances.items() for family in families.values()):
        for address, peer in family.get("peers", {}).items():
            is_up = peer["state"] == "Established"
            session = sessions.setdefault((vrf, address), {"address": address, "vrf": vrf, "learnt": 0, "announced": 0})
            session |= {
                "as": peer.get("remoteAs"),
                "state": peer["state"].lower(),
                "up_seconds": peer["peerUptimeMsec"] // 1000 if is_up else None,
                "learnt": session["learnt"] + peer.get("pfxRcd", 0),
                "announced": session["announced"] + peer.get("pfxSnt", 0),
            }
    return list(sessions.values())
