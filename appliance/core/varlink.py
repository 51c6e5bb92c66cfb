"""Implements varlink, the protocol of the control socket and of the dataplane's socket.

Each message is a JSON object that ends with a NUL byte, and replies come in the order of the calls. python3-varlink
cannot work with asyncio, so the little that we need is written here. runtime/varlink.py has the part for asyncio.
"""

import json
import socket
from ipaddress import IPv6Address
from typing import Any

Json = dict[str, Any]

END = b"\0"


def _as_text(value: object) -> str:
    # inet_ntop is several times as fast as str(), which matters in a list of ten thousand peers.
    return socket.inet_ntop(socket.AF_INET6, value.packed) if type(value) is IPv6Address else str(value)


def encode(message: Json) -> bytes:
    return json.dumps(message, separators=(",", ":"), default=_as_text).encode() + END


def exchange(connection: socket.socket, method: str, parameters: Json) -> Json:
    """Makes one call and waits for the reply. Raises OSError if none comes."""
    connection.sendall(encode({"method": method, "parameters": parameters}))
    data = bytearray()
    while not data.endswith(END):
        if not (received := connection.recv(2**20)):
            raise ConnectionResetError
        data += received
    reply: Json = json.loads(data[:-1])
    return reply
