"""Sends and receives MADs on one port, through libibumad."""

import ctypes
import errno
import os
import struct
from dataclasses import dataclass
from functools import cache

from appliance.core.addresses import Gid
from appliance.core.errors import END_KERNEL_IPOIB, Waiting
from appliance.fabric.mad import MAD_SIZE, MadClass, Method, Path, Remote, is_response
from appliance.fabric.port import Port

# struct ib_user_mad has some fields in host byte order and some in network byte order, so it is packed in parts.
_STATUS = struct.Struct("=4xI12x")
_ADDRESS = struct.Struct("!IIHBBBBBB16sI")
_PKEY_INDEX = struct.Struct("=H6x")
_HEADER_SIZE = _STATUS.size + _ADDRESS.size + _PKEY_INDEX.size
_GSI_QPN = 1
_GSI_QKEY = 0x8001_0000

# The kernel discards an answer that comes after this timeout, so for the SA it is longer than all our retries. The
# kernel does not match CM messages as requests and answers, so they need no timeout.
_TIMEOUT_MS = {MadClass.SA: 6000, MadClass.CM: 0}


@cache
def _library() -> ctypes.CDLL:
    library = ctypes.CDLL("libibumad.so.3", use_errno=True)
    library.umad_init()
    return library


@dataclass(frozen=True, slots=True)
class Received:
    mad_class: MadClass
    sender: Remote
    mad: bytes


def pack_buffer(remote: Remote, mad: bytes) -> bytes:
    path = remote.path
    grh = (path.dgid is not None, 0, path.hop_limit, path.traffic_class, (path.dgid or Gid(0)).packed, path.flow_label)
    address = _ADDRESS.pack(_GSI_QPN, _GSI_QKEY, path.dlid, path.sl, path.path_bits, *grh)
    return _STATUS.pack(0) + address + _PKEY_INDEX.pack(remote.pkey_index) + mad


def unpack_buffer(buffer: bytes, port_guid: int) -> tuple[Remote, bytes] | None:
    """Returns the sender and the MAD, or None if the kernel is handing back one of our requests as timed out."""
    if _STATUS.unpack_from(buffer)[0]:
        return None
    _, _, lid, sl, bits, has_grh, _, hops, traffic_class, gid, flow = _ADDRESS.unpack_from(buffer, _STATUS.size)
    path = Path(lid, sl, 0, bits, Gid(gid), traffic_class, flow, hops) if has_grh else Path(lid, sl, 0, bits)
    [pkey_index] = _PKEY_INDEX.unpack_from(buffer, _STATUS.size + _ADDRESS.size)
    return Remote(port_guid, pkey_index, path), buffer[_HEADER_SIZE:]


class Umad:
    def __init__(self, port: Port) -> None:
        self._guid = port.guid
        self._id = _library().umad_open_port(port.device.encode(), port.number)
        if self._id < 0:
            raise Waiting(f"waiting for the umad device of {port.name} ({os.strerror(-self._id)}): is ib_umad loaded?")
        self._agents = {
            MadClass.SA: self._register(MadClass.SA, Method.REPORT),
            MadClass.CM: self._register(MadClass.CM, Method.SEND),
        }
        if self._agents[MadClass.SA] < 0:  # Another program gets the port's reports. We can work without them.
            self._agents[MadClass.SA] = self._register(MadClass.SA, None)
        self._classes = {agent: mad_class for mad_class, agent in self._agents.items()}
        if min(self._agents.values()) < 0:
            self.close()
            # This is not Refused, because the config must be saved for the kernel's own CM to stay unloaded at the next
            # boot.
            raise Waiting(f"another connection manager holds {port.name}; reboot, or {END_KERNEL_IPOIB}")

    def _register(self, mad_class: MadClass, unasked: Method | None) -> int:
        methods = None if unasked is None else (ctypes.c_uint64 * 2)(1 << unasked, 0)
        return int(_library().umad_register(self._id, mad_class, 2, 0, methods))

    def fileno(self) -> int:
        return int(_library().umad_get_fd(self._id))

    def close(self) -> None:
        _library().umad_close_port(self._id)

    def send(self, mad_class: MadClass, remote: Remote, mad: bytes) -> None:
        buffer = ctypes.create_string_buffer(pack_buffer(remote, mad))
        timeout = 0 if is_response(mad) else _TIMEOUT_MS[mad_class]
        if _library().umad_send(self._id, self._agents[mad_class], buffer, len(mad), timeout, 0) < 0:
            code = ctypes.get_errno()
            raise OSError(code, os.strerror(code))

    def receive(self) -> Received | None:
        """Returns the next MAD, or None if no more are waiting."""
        buffer = ctypes.create_string_buffer(_HEADER_SIZE + MAD_SIZE)
        while True:
            length = ctypes.c_int(MAD_SIZE)
            agent = _library().umad_recv(self._id, buffer, ctypes.byref(length), 0)
            if agent in {-errno.EAGAIN, -errno.EINTR}:
                return None
            if agent < 0:
                raise OSError(-agent, os.strerror(-agent))
            if unpacked := unpack_buffer(buffer.raw[: _HEADER_SIZE + length.value], self._guid):
                return Received(self._classes[agent], *unpacked)
