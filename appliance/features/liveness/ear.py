"""Listens to the ARP and ND that arrive on a twin, and sends probes there."""

import ctypes
import socket
import struct
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass
from ipaddress import collapse_addresses, ip_address

from appliance.capture.filters import compile_filter
from appliance.core.addresses import IPAddress
from appliance.linux.twin_sockets import close_aside, open_packet_socket

# Linux keeps fewer frames in this many bytes than are read in one turn, so a flood leaves no stale answers behind.
_BUFFER, _MOST_FRAMES = 96 * 1024, 512
# A longer filter would not fit Linux's limit. Claims to further addresses are found by their answers to our probes.
_MOST_FILTERED = 64
_ETHERTYPES = {4: 0x0806, 6: 0x86DD}
_SO_ATTACH_FILTER = 26
_ADVERTISEMENT, _SOLICITED, _LINK_ADDRESS_OPTIONS = 136, 0x40, (1, 2)


@dataclass(frozen=True, slots=True)
class Heard:
    """A host has said that it has this address."""

    address: IPAddress
    mac: str | None  # The answer to a unicast neighbour solicitation has none.
    is_answer: bool


def parse(frame: bytes) -> Heard | None:
    is_unicast = not frame[0] & 1
    if frame[12:14] == b"\x08\x06":
        if len(frame) < 42 or frame[16:20] != b"\x08\0\6\4" or not any(frame[28:32]):
            return None
        is_answer = is_unicast and frame[20:22] == b"\0\2" and frame[28:32] != frame[38:42]
        return Heard(ip_address(frame[28:32]), frame[22:28].hex(":"), is_answer)
    if len(frame) < 78 or frame[21] != 255:  # ND that has passed a router is forged.
        return None
    options = (frame[start : start + 8] for start in range(78, len(frame) - 7, 8))
    mac = next((each[2:].hex(":") for each in options if each[0] in _LINK_ADDRESS_OPTIONS and each[1] == 1), None)
    if frame[54] == _ADVERTISEMENT:
        return Heard(ip_address(frame[62:78]), mac, is_unicast and bool(frame[58] & _SOLICITED))
    return Heard(ip_address(frame[22:38]), mac, is_answer=False)


def _filter_for(version: int, own: Collection[IPAddress]) -> str:
    """Leaves out the requests of other hosts, which on a large fabric are nearly all that arrives."""
    networks = list(collapse_addresses(each for each in own if each.version == version))[:_MOST_FILTERED]  # type: ignore[type-var]
    if version == 4:
        return " or ".join(["arp[6:2] = 2", *(f"arp src net {each}" for each in networks)])
    requests = (f"(ip6[40] = 135 and ip6 src net {each})" for each in networks)
    return f"ip6[6] = 58 and ({' or '.join(['ip6[40] = 136', *requests])})"


class Ear:
    def __init__(self, twin: str, index: int) -> None:
        self.index = index
        self._twin = twin
        self._own: Collection[IPAddress] | None = None
        self._sockets = {version: open_packet_socket() for version in (4, 6)}

    def close(self) -> None:
        for each in self._sockets.values():
            close_aside(each)

    def listen_for(self, own: Collection[IPAddress]) -> None:
        """Lets through all answers, and whatever comes from one of our `own` addresses."""
        if own == self._own:
            return
        for version, channel in self._sockets.items():
            steps = compile_filter(_filter_for(version, own))
            code = b"".join(struct.pack("HBBI", each["code"], each["jt"], each["jf"], each["k"]) for each in steps)
            program = ctypes.create_string_buffer(code)
            channel.setsockopt(
                socket.SOL_SOCKET, _SO_ATTACH_FILTER, struct.pack("HP", len(steps), ctypes.addressof(program))
            )
            channel.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, _BUFFER)
            channel.bind((self._twin, _ETHERTYPES[version]))
        self._own = own

    def read(self) -> list[Heard]:
        found = []
        for channel in self._sockets.values():
            with suppress(OSError):  # Nothing more is waiting, or the twin is down.
                for _ in range(_MOST_FRAMES):
                    found.append(parse(channel.recv(128)))
        return list(filter(None, found))

    @property
    def mac(self) -> bytes:
        return bytes(self._sockets[4].getsockname()[4])

    def send(self, frames: Iterable[bytes]) -> int:
        """Returns how many of the frames Linux took."""
        count = 0
        with suppress(OSError):  # The twin is down.
            for frame in frames:
                self._sockets[4].send(frame)
                count += 1
        return count
