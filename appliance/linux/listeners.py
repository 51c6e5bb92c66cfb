"""Checks that the gateway's services listen where the config says."""

import errno
import socket
from collections.abc import Iterable
from pathlib import Path

from appliance.config.claims import Listener
from appliance.config.model import Config


def _is_listening(listener: Listener) -> bool | None:
    """Returns None if no interface has the address.

    If we can bind a TCP port, it has no listener. With SO_REUSEADDR, that test does not keep a service from binding it.
    UDP has no such test, so there we read Linux's table of sockets.
    """
    address, is_tcp = listener.address, listener.protocol == "tcp"
    with socket.socket(socket.AF_INET if address.version == 4 else socket.AF_INET6) as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind((str(address), listener.port * is_tcp))
        except OSError as error:
            return True if error.errno == errno.EADDRINUSE else None
    if is_tcp:
        return False
    words = "".join(f"{word:08X}" for word in memoryview(address.packed).cast("I"))
    table = Path("/proc/thread-self/net", "udp" if address.version == 4 else "udp6").read_text()
    return f": {words}:{listener.port:04X} " in table


def complaints(config: Config, listeners: Iterable[Listener]) -> tuple[list[str], list[str]]:
    """Returns the problems and the warnings for `status`. All the listeners have one address."""
    problems = []
    for each in listeners:
        if (is_listening := _is_listening(each)) is None:
            is_masters = any(x.address == each.address for group in config.virtual_groups for x in group.addresses)
            return [], [] if is_masters else [f"{each.section}: no interface has {each.address}"]
        if not is_listening:
            problems.append(f'{each.section}: nothing listens on {each}; see "systemctl status {each.unit}"')
    return problems, []
