"""Probes hosts through a twin for `diagnose` and `doctor`, with ARP, ND and pings of different sizes."""

import asyncio
import socket
import struct
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from ipaddress import ip_address
from itertools import count
from random import getrandbits

from appliance.core.addresses import IPAddress
from appliance.core.packets import checksum
from appliance.core.timers import now
from appliance.linux.solicit import solicitation
from appliance.linux.twin_sockets import close_aside, open_packet_socket

# A ping of this size is larger than any MTU, so the reply comes in fragments whose size shows the host's MTU.
HUGE = 65528
SMALL = 84

_TRIES = 4
# All the tries together last longer than a failed attempt to open a connection.
_TIMEOUT = 1.5
_LONGEST_QUEUE = 10.0  # the seconds for which a series waits for late answers
_ROOM = 8 * 2**20
_SO_SNDBUFFORCE, _SO_RCVBUFFORCE, _SO_TIMESTAMPNS = 32, 33, 35
_TIMESPEC = struct.Struct("ll")
_IP_MTU_DISCOVER, _IP_RECVFRAGSIZE, _IPV6_MTU_DISCOVER, _IPV6_MTU, _IPV6_RECVFRAGSIZE = 10, 25, 23, 24, 77
_IGNORE_PATH_MTU, _IGNORE_PATH_MTU_AND_FRAGMENT = 3, 5
_FRAGMENT = 1280
_DF, _MORE_FRAGMENTS = 0x4000, 0x2000
_ETHERTYPES = {4: 0x0806, 6: 0x86DD}
_ADVERTISEMENT, _TARGET_ADDRESS = 136, 2


@contextmanager
def listening(channel: socket.socket, read: Callable[[], None]) -> Iterator[None]:
    def read_one() -> None:
        with suppress(OSError):
            read()

    loop = asyncio.get_running_loop()
    channel.setblocking(False)
    for option in (_SO_SNDBUFFORCE, _SO_RCVBUFFORCE):
        channel.setsockopt(socket.SOL_SOCKET, option, _ROOM)
    channel.setsockopt(socket.SOL_SOCKET, _SO_TIMESTAMPNS, 1)
    loop.add_reader(channel, read_one)
    try:
        yield
    finally:
        loop.remove_reader(channel)


@dataclass(frozen=True, slots=True)
class Received:
    message: bytes  # what follows the IP header
    sender: str
    time: float  # Linux took this time when the packet arrived, so it is right even if applianced is busy.
    fragment: int | None  # the size of the largest fragment, if the socket asks for that and there were any


def receive(channel: socket.socket) -> Received:
    """Reads a packet from a raw IP socket that is `listening`."""
    data, details, _, sender = channel.recvmsg(2**16 + 64, socket.CMSG_SPACE(_TIMESPEC.size) + socket.CMSG_SPACE(4))
    by_level = {level: value for level, _, value in details}
    seconds, nanoseconds = _TIMESPEC.unpack(by_level.pop(socket.SOL_SOCKET))
    fragment = next((int.from_bytes(each, sys.byteorder) for each in by_level.values()), None)
    message = data[4 * (data[0] & 0xF) :] if channel.family == socket.AF_INET else data
    return Received(message, sender[0], seconds + nanoseconds / 1e9, fragment)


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
    channel = open_packet_socket()
    try:
        channel.bind((twin, _ETHERTYPES[source.version]))
        made = Asker(channel, source)
        with listening(channel, made.read):
            yield made
    finally:
        close_aside(channel)


@dataclass(frozen=True, slots=True)
class Echo:
    fragment: int | None = None  # the size of the reply's largest fragment, or None if no reply came
    is_too_big: bool = False
    time: float = field(default=0, compare=False)  # when the reply arrived, by the wall clock
    lost_before: int = field(default=0, compare=False)  # the tries before the one that was answered


@dataclass(frozen=True, slots=True)
class Series:
    times: Sequence[float | None]  # the round-trip time of each ping in seconds, or None if it was lost
    interval: float  # the seconds that really passed between two pings, on average

    @property
    def lost(self) -> int:
        return self.times.count(None)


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


async def _wait_while_they_come(answers: Iterable[asyncio.Future[Echo]]) -> None:
    """Waits until the answers stop. Those that stand in a long queue are late, but they are not lost."""
    waiting, deadline = set(answers), now() + _LONGEST_QUEUE
    while waiting and now() < deadline:
        done, waiting = await asyncio.wait(waiting, timeout=_TIMEOUT, return_when=asyncio.FIRST_COMPLETED)
        if not done:
            return


class Pinger:
    def __init__(self, channel: socket.socket, source: IPAddress) -> None:
        self._channel = channel
        self._source = source
        self._header = 20 if source.version == 4 else 40
        self._tokens = count(getrandbits(31))
        self._waiting: dict[bytes, asyncio.Future[Echo]] = {}

    async def ping(self, target: IPAddress, size: int, tries: int = _TRIES) -> Echo:
        """Pings the target with an IP packet of `size` bytes."""
        with self._expecting(tries) as expected:
            answers = [answer for _, answer in expected]
            for token, _ in expected:
                self._try_to_send(target, token, size)
                if done := (await asyncio.wait(answers, timeout=_TIMEOUT, return_when=asyncio.FIRST_COMPLETED))[0]:
                    first = min(map(answers.index, done))
                    return replace(answers[first].result(), lost_before=first)
            return Echo()

    async def series(self, target: IPAddress, size: int, pings: int, interval: float) -> Series:
        """Sends each ping once, after a pause of `interval`."""
        sent, start = [], now()
        with self._expecting(pings) as expected:
            for token, _ in expected:
                await asyncio.sleep(interval)
                sent.append(time.time())
                self._try_to_send(target, token, size)
            answers, seconds = [answer for _, answer in expected], now() - start
            await _wait_while_they_come(answers)
            # If applianced was busy, replies that came in time may still be unread.
            with suppress(OSError):
                for _ in expected:
                    self.read()
        echoes = (each.result() if each.done() else Echo() for each in answers)
        times = [max(0, echo.time - then) if echo.fragment else None for echo, then in zip(echoes, sent, strict=True)]
        return Series(times, seconds / pings)

    @contextmanager
    def _expecting(self, pings: int) -> Iterator[list[tuple[bytes, asyncio.Future[Echo]]]]:
        """Provides a token and a future for each ping. The token serves as the identifier and the sequence number."""
        loop = asyncio.get_running_loop()
        expected = [(next(self._tokens).to_bytes(4), loop.create_future()) for _ in range(pings)]
        self._waiting.update(expected)
        try:
            yield expected
        finally:
            for token, _ in expected:
                del self._waiting[token]

    def _try_to_send(self, target: IPAddress, token: bytes, size: int) -> None:
        with suppress(OSError):  # A ping that cannot be sent counts as lost.
            self._send(target, token.ljust(size - self._header - 4, b"\0"), size == HUGE)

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
        received, is_ipv4 = receive(self._channel), self._source.version == 4
        message = received.message
        if message[:1] == (b"\0" if is_ipv4 else b"\x81"):
            token, echo = message[4:8], Echo(received.fragment or self._header + len(message), time=received.time)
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
        with listening(channel, made.read):
            yield made
