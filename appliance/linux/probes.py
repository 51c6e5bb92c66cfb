"""Probes hosts through a twin for `diagnose` and `doctor`, with ARP, ND and pings of different sizes."""

import asyncio
import socket
import struct
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from ipaddress import ip_address
from itertools import count
from random import getrandbits

from appliance.core.addresses import IPAddress
from appliance.core.packets import checksum
from appliance.linux.solicit import solicitation

# A ping of this size is larger than any MTU, so the reply comes in fragments whose size shows the host's MTU.
HUGE = 65528
SMALL = 84

_TRIES = 4
# All the tries together last longer than a failed attempt to open a connection.
_TIMEOUT = 1.5
_ROOM = 8 * 2**20
_SO_SNDBUFFORCE, _SO_RCVBUFFORCE = 32, 33
_IP_MTU_DISCOVER, _IP_RECVFRAGSIZE, _IPV6_MTU_DISCOVER, _IPV6_MTU, _IPV6_RECVFRAGSIZE = 10, 25, 23, 24, 77
_IGNORE_PATH_MTU, _IGNORE_PATH_MTU_AND_FRAGMENT = 3, 5
_FRAGMENT = 1280
_DF, _MORE_FRAGMENTS = 0x4000, 0x2000
_ETHERTYPES = {4: 0x0806, 6: 0x86DD}
_ADVERTISEMENT, _TARGET_ADDRESS = 136, 2


@contextmanager
def _listening(channel: socket.socket, read: Callable[[], None]) -> Iterator[None]:
    def read_one() -> None:
        with suppress(OSError):
            read()

    loop = asyncio.get_running_loop()
    channel.setblocking(False)
    for option in (_SO_SNDBUFFORCE, _SO_RCVBUFFORCE):
        channel.setsockopt(socket.SOL_SOCKET, option, _ROOM)
    loop.add_reader(channel, read_one)
    try:
        yield
    finally:
        loop.remove_reader(channel)


def claim_in(frame: bytes) -> tuple[IPAddress, str] | None:
    """Returns the IP address and the MAC in an ARP reply or a neighbour advertisement, or None for other frames."""
    if frame[12:14] == b"\x08\x06":
        return (ip_address(frame[28:32]), frame[22:28].hex(":")) if frame[20:22] == b"\0\2" and frame[41:] else None
    if len(frame) >= 86 and (frame[20], frame[54], frame[78]) == (
        socket.IPPROTO_ICMPV6,
        _ADVERTISEMENT,
        _TARGET_ADDRESS,
    ):
        return ip_address(frame[62:78]), frame[80:86].hex(":")
    return None


class Asker:
    """Asks the whole link who has an address, so that a duplicate is heard too, and no cache can answer instead."""

    def __init__(self, channel: socket.socket, source: IPAddress) -> None:
        self._channel = channel
        self._source = source
        self._heard: dict[IPAddress, set[str]] = {}

    async def who_has(self, address: IPAddress, tries: int = _TRIES) -> list[str]:
        heard = self._heard[address] = set()
        try:
            for _ in range(tries):
                with suppress(OSError):  # The twin is down.
                    self._channel.send(solicitation(self._channel.getsockname()[4], self._source, address))
                await asyncio.sleep(_TIMEOUT / 2)
                if heard:
                    break
            return sorted(heard)
        finally:
            self._heard.pop(address, None)

    def read(self) -> None:
        if (claim := claim_in(self._channel.recv(128))) and claim[0] in self._heard:
            self._heard[claim[0]].add(claim[1])


@contextmanager
def asker(twin: str, source: IPAddress) -> Iterator[Asker]:
    with socket.socket(socket.AF_PACKET, socket.SOCK_RAW) as channel:
        channel.bind((twin, _ETHERTYPES[source.version]))
        made = Asker(channel, source)
        with _listening(channel, made.read):
            yield made


@dataclass(frozen=True, slots=True)
class Echo:
    fragment: int | None = None  # the size of the reply's largest fragment, or None if no reply came
    is_too_big: bool = False


def _ipv4_packets(source: IPAddress, target: IPAddress, message: bytes) -> Iterator[bytes]:
    """Yields the message as one packet with DF set, unless its size is HUGE.

    A huge message is sent in fragments that are small enough for any host, and that need no connection.
    """
    is_huge, number = len(message) + 20 == HUGE, getrandbits(15) + 1
    step = (_FRAGMENT - 20) // 8 * 8 if is_huge else len(message)
    for offset in range(0, len(message), step):
        place = offset // 8 | _MORE_FRAGMENTS * (offset + step < len(message)) if is_huge else _DF
        # Linux fills in the length and the checksum.
        header = struct.pack("!B3xHHBB2x", 0x45, number, place, 64, socket.IPPROTO_ICMP)
        yield header + source.packed + target.packed + message[offset : offset + step]


class Pinger:
    def __init__(self, channel: socket.socket, source: IPAddress) -> None:
        self._channel = channel
        self._source = source
        self._header = 20 if source.version == 4 else 40
        self._tokens = count(getrandbits(31))
        self._waiting: dict[bytes, asyncio.Future[Echo]] = {}

    async def ping(self, target: IPAddress, size: int, tries: int = _TRIES) -> Echo:
        """Pings the target with an IP packet of `size` bytes."""
        token = next(self._tokens).to_bytes(4)  # This serves as the identifier and the sequence number.
        self._waiting[token] = asyncio.get_running_loop().create_future()
        answer = self._waiting[token]
        try:
            for _ in range(tries):
                with suppress(OSError):  # A ping that cannot be sent counts as lost.
                    self._send(target, token.ljust(size - self._header - 4, b"\0"), size == HUGE)
                if (await asyncio.wait([answer], timeout=_TIMEOUT))[0]:
                    return answer.result()
            return Echo()
        finally:
            del self._waiting[token]

    def _send(self, target: IPAddress, body: bytes, is_huge: bool) -> None:
        if target.version == 6:
            self._channel.setsockopt(socket.IPPROTO_IPV6, _IPV6_MTU, _FRAGMENT * is_huge)
            self._channel.sendto(b"\x80\0\0\0" + body, (str(target), 0))
            return
        # The rest of the body is zeros, so it adds nothing to the checksum.
        message = b"\x08\0" + checksum(b"\x08\0\0\0" + body[:4]).to_bytes(2) + body
        for packet in _ipv4_packets(self._source, target, message):
            self._channel.sendto(packet, (str(target), 0))

    def read(self) -> None:
        data, details, _, _ = self._channel.recvmsg(2**16 + 64, socket.CMSG_SPACE(4))
        is_ipv4 = self._source.version == 4
        message = data[4 * (data[0] & 0xF) :] if is_ipv4 else data
        if message[:1] == (b"\0" if is_ipv4 else b"\x81"):
            size = int.from_bytes(details[0][2], sys.byteorder) if details else self._header + len(message)
            token, echo = message[4:8], Echo(size)
        elif message.startswith(b"\3\4" if is_ipv4 else b"\2"):
            token, echo = message[12 + self._header : 16 + self._header], Echo(is_too_big=True)
        else:
            return
        if (answer := self._waiting.get(token)) and not answer.done():
            answer.set_result(echo)


@contextmanager
def pinger(twin: str, source: IPAddress) -> Iterator[Pinger]:
    """Opens a Pinger. Its socket is bound to the twin, which also puts it in the twin's VRF."""
    if source.version == 4:
        family, protocol, level = socket.AF_INET, socket.IPPROTO_ICMP, socket.IPPROTO_IP
        options = {socket.IP_HDRINCL: 1, _IP_MTU_DISCOVER: _IGNORE_PATH_MTU, _IP_RECVFRAGSIZE: 1}
    else:
        family, protocol, level = socket.AF_INET6, socket.IPPROTO_ICMPV6, socket.IPPROTO_IPV6
        options = {_IPV6_MTU_DISCOVER: _IGNORE_PATH_MTU_AND_FRAGMENT, _IPV6_RECVFRAGSIZE: 1}
    with socket.socket(family, socket.SOCK_RAW, protocol) as channel:
        channel.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, twin.encode())
        for option, value in options.items():
            channel.setsockopt(level, option, value)
        channel.bind((str(source), 0))
        made = Pinger(channel, source)
        with _listening(channel, made.read):
            yield made
