"""Gives a test its ends of the wires to the in-memory ports (see devices/), and Linux's end of each twin."""

import contextlib
import dataclasses
import enum
import ipaddress
import socket
import struct

from tests.support.dataplane.process import DEADLINE

SO_SNDBUFFORCE, SO_RCVBUFFORCE = 32, 33
ETH_P_ALL, SOL_PACKET, PACKET_IGNORE_OUTGOING = 3, 263, 23
ROOM = 64 << 20
MESSAGE_MAX = 1 << 17
# The dataplane addresses the IP frames that it passes to Linux to GATE, plus one byte that tells how the frame was
# really addressed. PROOF is the source MAC that it demands of IP frames from Linux. See "The proof" in
# docs/architecture.md.
GATE, PROOF = bytes.fromhex("0a67617465"), "0e:00:00:00:00:01"


def drain(source):
    messages = []
    source.setblocking(False)
    with contextlib.suppress(BlockingIOError):
        while message := source.recv(MESSAGE_MAX):
            messages.append(message)
    source.settimeout(DEADLINE)
    return messages


class Wire:
    def __init__(self):
        self.near, self.far = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        for end in self.near, self.far:
            end.setsockopt(socket.SOL_SOCKET, SO_SNDBUFFORCE, ROOM)
        self.near.settimeout(DEADLINE)


class EthernetWire:
    """Carries frames to and from the Ethernet port. The test chooses the receive queue, as a NIC's RSS would."""

    def __init__(self, queues):
        self.queues = [Wire() for _ in range(queues)]

    def send(self, frames, segment_size=0, queue=0):
        """Sends the frames as one burst. With a segment size, each frame arrives as a chain of buffers of that size."""
        self.queues[queue].near.send(b"".join(struct.pack("II", len(frame), segment_size) + frame for frame in frames))

    def take(self):
        return drain(self.queues[0].near)

    def set_slow(self, is_slow):
        """Makes the port slow or fast. A slow port sends a few frames, and more only once the test has read those."""
        self.queues[0].far.setsockopt(socket.SOL_SOCKET, SO_SNDBUFFORCE, 4096 if is_slow else ROOM)


class Kind(enum.IntEnum):
    MESSAGE, FREEZE, THAW, FAIL, PORT_EVENT, CENSUS, STEP, PAIR_EVENT, DESCRIBE, REFUSE = range(10)


@dataclasses.dataclass(frozen=True)
class Message:
    """Holds one IPoIB message. `qpn` is the gateway's queue pair. A message with a destination GID has a GRH."""

    qpn: int
    data: bytes = b""
    remote_qpn: int = 0
    qkey: int = 0
    lid: int = 0
    source_gid: str = "::"
    destination_gid: str | None = None
    service_level: int = 0
    is_inline: bool = dataclasses.field(default=False, compare=False)


class InfinibandWire(Wire):
    RECORD = struct.Struct("4I2H3I16s16s")

    def _pack(self, kind, m):
        gids = (ipaddress.IPv6Address(gid or "::").packed for gid in (m.source_gid, m.destination_gid))
        is_global = m.destination_gid is not None
        return self.RECORD.pack(kind, m.qpn, m.remote_qpn, m.qkey, m.lid, 0, is_global, 0, len(m.data), *gids) + m.data

    def send(self, messages):
        self.near.send(b"".join(self._pack(Kind.MESSAGE, message) for message in messages))

    def command(self, kind, qpn=0, value=0):
        self.near.send(self._pack(kind, Message(qpn, qkey=value)))

    def describe(self, qpn):
        """Returns how a queue pair was made, and how many receives it has. Every message must have been taken."""
        self.command(Kind.DESCRIBE, qpn)
        facts = struct.unpack("5I", self.near.recv(MESSAGE_MAX)[self.RECORD.size :])
        return dict(zip(("send_slots", "receives", "vector", "has_thread_domain", "only_sends"), facts, strict=True))

    def take(self):
        """Returns every message that the dataplane has posted, except on frozen queues. Also updates `census`."""
        self.command(Kind.CENSUS)
        messages = []
        while True:
            record = self.near.recv(MESSAGE_MAX)
            kind, qpn, remote_qpn, qkey, lid, level, is_global, is_inline, _, _, gid = self.RECORD.unpack_from(record)
            data = record[self.RECORD.size :]
            if kind == Kind.CENSUS:
                self.census = dict(
                    zip(("queue_pairs", "handles", "attachments"), struct.unpack("3I", data), strict=True)
                )
                return messages
            destination = str(ipaddress.IPv6Address(gid)) if is_global else None
            messages.append(Message(qpn, data, remote_qpn, qkey, lid, "::", destination, level, is_inline))


class Twin:
    def __init__(self, name):
        self.socket = socket.socket(socket.AF_PACKET, socket.SOCK_RAW, socket.htons(ETH_P_ALL))
        self.socket.setsockopt(SOL_PACKET, PACKET_IGNORE_OUTGOING, 1)
        self.socket.setsockopt(socket.SOL_SOCKET, SO_RCVBUFFORCE, ROOM)
        self.socket.bind((name, ETH_P_ALL))
        self.socket.settimeout(DEADLINE)

    def send(self, frame, proof=PROOF):
        """Sends a frame as Linux would. An IP frame gets `proof` as its source MAC, as our nftables rules would do."""
        data = bytes(frame)
        is_ip = data[12:14] in {b"\x08\x00", b"\x86\xdd"}
        self.socket.send(data[:6] + bytes.fromhex(proof.replace(":", "")) + data[12:] if is_ip and proof else data)

    def receive(self):
        return self.socket.recv(MESSAGE_MAX)

    def take(self):
        return drain(self.socket)
