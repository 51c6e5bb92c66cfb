"""Tries one TCP or UDP port of a host through a twin, for `diagnose`.

It uses raw sockets. A TCP probe is then only a SYN, whose answer Linux resets, so the service never sees a connection.
Lustre and sshd would log one as an error. Conntrack follows the probe, and so our own firewall lets the answer in.
"""

import asyncio
import socket
import struct
import time
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from enum import Enum, auto
from ipaddress import ip_address
from random import getrandbits

from appliance.core.addresses import IPAddress
from appliance.core.packets import checksum
from appliance.linux.probes import listening, receive

PROTOCOLS = {"tcp": socket.IPPROTO_TCP, "udp": socket.IPPROTO_UDP}

_TRIES = 6
_TIMEOUT = 0.75
_SYN, _RST, _ACK = 0x02, 0x04, 0x10
# Some firewalls drop a SYN that has no MSS. This one suits any link.
_MSS_OPTION = struct.pack("!BBH", 2, 4, 1220)


def _rpc_null(program: int, version: int) -> bytes:
    return struct.pack("!6I16x", 1, 0, 2, program, version, 0)


# A UDP service ignores what it cannot parse, so those that are common in a cluster get a harmless request.
_REQUESTS = {
    53: struct.pack("!HHH6xBHH", 1, 0, 1, 0, 2, 1),  # the name servers of the root, without recursion
    111: _rpc_null(100000, 2),
    123: b"\x23" + bytes(39) + b"\xff" * 8,
    2049: _rpc_null(100003, 3),
}


class Reply(Enum):
    ACCEPTED = auto()  # a SYN-ACK, or any UDP datagram
    RESET = auto()
    NO_SUCH_PORT = auto()  # This one and the next two are ICMP errors.
    PROHIBITED = auto()
    UNREACHABLE = auto()


# These have the codes of "destination unreachable" that say more than that, by IP version. None is for too-big.
_CODES: dict[int, dict[int, Reply | None]] = {
    4: {3: Reply.NO_SUCH_PORT, 4: None, **dict.fromkeys((2, 9, 10, 13), Reply.PROHIBITED)},
    6: {4: Reply.NO_SUCH_PORT, **dict.fromkeys((1, 5, 6), Reply.PROHIBITED)},
}
_UNREACHABLE, _TIME_EXCEEDED = {4: 3, 6: 1}, {4: 11, 6: 3}


@dataclass(frozen=True, slots=True)
class Answer:
    reply: Reply
    sender: IPAddress
    seconds: float  # since the latest try


@dataclass(frozen=True, slots=True)
class Probe:
    """The probe's bytes, and how its answers are recognised."""

    source: IPAddress
    target: IPAddress
    protocol: int
    source_port: int
    port: int
    sequence: int

    def __bytes__(self) -> bytes:
        before = struct.pack("!HH", self.source_port, self.port)
        if self.protocol == socket.IPPROTO_TCP:
            before, after = before + struct.pack("!I4xBBH", self.sequence, 0x60, _SYN, 1024), bytes(2) + _MSS_OPTION
        else:
            after = _REQUESTS.get(self.port, b"")
            before += (8 + len(after)).to_bytes(2)
        # The pseudo-headers of both IP versions have the same sum.
        pseudo = self.source.packed + self.target.packed + struct.pack("!HH", self.protocol, len(before + after) + 2)
        return before + (checksum(pseudo + before + after) or 0xFFFF).to_bytes(2) + after

    def reply_in_segment(self, segment: bytes) -> Reply | None:
        """Reads a TCP segment or a UDP datagram from the target. It returns None if that is no answer to the probe."""
        if segment[:4] != struct.pack("!HH", self.port, self.source_port):
            return None
        if self.protocol == socket.IPPROTO_UDP:
            return Reply.ACCEPTED
        if len(segment) < 20 or not segment[13] & _ACK or int.from_bytes(segment[8:12]) != self.sequence + 1:
            return None
        return Reply.RESET if segment[13] & _RST else Reply.ACCEPTED if segment[13] & _SYN else None

    def reply_in_icmp(self, message: bytes) -> Reply | None:
        """Reads an ICMP message from anyone. It returns None unless that is an error which quotes the probe."""
        version, quoted = self.target.version, message[8:]
        if len(quoted) < 24:
            return None
        if version == 4:
            protocol, target, start = quoted[9], quoted[16:20], 4 * (quoted[0] & 0xF)
        else:
            protocol, target, start = quoted[6], quoted[24:40], 40
        if (protocol, target, quoted[start : start + 4]) != (self.protocol, self.target.packed, bytes(self)[:4]):
            return None
        if message[0] == _UNREACHABLE[version]:
            return _CODES[version].get(message[1], Reply.UNREACHABLE)
        return Reply.UNREACHABLE if message[0] == _TIME_EXCEEDED[version] else None


async def try_port(twin: str, source: IPAddress, target: IPAddress, protocol: str, port: int) -> Answer | None:
    """Returns the first answer, or None if no try gets one."""
    family, number = socket.AF_INET if source.version == 4 else socket.AF_INET6, PROTOCOLS[protocol]
    answer: asyncio.Future[Answer] = asyncio.get_running_loop().create_future()
    sent = time.time()

    def open_socket(kind: int, of_protocol: int) -> socket.socket:
        channel = sockets.enter_context(socket.socket(family, kind, of_protocol))
        channel.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, twin.encode())
        channel.bind((str(source), 0))
        return channel

    def read(channel: socket.socket) -> None:
        received = receive(channel)
        reply = (probe.reply_in_segment if channel is segments else probe.reply_in_icmp)(received.message)
        if reply and not answer.done():
            answer.set_result(Answer(reply, ip_address(received.sender), max(0, received.time - sent)))

    with ExitStack() as sockets:
        # This socket only keeps other programs from using our source port.
        holder = open_socket(socket.SOCK_STREAM if protocol == "tcp" else socket.SOCK_DGRAM, number)
        probe = Probe(source, target, number, holder.getsockname()[1], port, getrandbits(31))
        segments = open_socket(socket.SOCK_RAW, number)
        errors = open_socket(socket.SOCK_RAW, socket.IPPROTO_ICMP if source.version == 4 else socket.IPPROTO_ICMPV6)
        segments.connect((str(target), 0))
        sockets.enter_context(listening(segments, lambda: read(segments)))
        sockets.enter_context(listening(errors, lambda: read(errors)))
        for _ in range(_TRIES):
            sent = time.time()
            with suppress(OSError):  # A probe that cannot be sent counts as lost.
                segments.send(bytes(probe))
            if (await asyncio.wait([answer], timeout=_TIMEOUT))[0]:
                return answer.result()
    return None
