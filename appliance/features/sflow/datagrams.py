"""Encodes the dataplane's samples and the links' counters as sFlow version 5. It does no I/O."""

import struct
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from appliance.core.addresses import IPAddress
from appliance.core.varlink import Json

SAMPLE = struct.Struct("=16s16sIIH12sB?94s2x")  # as the dataplane's TakeSamples returns it
_LARGEST_DATAGRAM = 1232  # This fits every path of IPv6.
_FLOW_SAMPLE, _COUNTER_SAMPLE = 1, 2
_RAW_HEADER, _INTERFACE_COUNTERS, _PORT_NAME = 1, 1, 1005
_IPV4, _IPV6 = 0x0800, 0x86DD
_ETHERNET, _HEADER_KINDS = 1, {_IPV4: 11, _IPV6: 12}
_GATEWAY_ITSELF, _UNKNOWN_COUNT = 0x3FFF_FFFF, 2**32 - 1
_TCP = 6


@dataclass(frozen=True, slots=True)
class Source:
    index: int
    is_ethernet: bool
    vlan: int | None = None


def _words(*numbers: int) -> bytes:
    return struct.pack(f"!{len(numbers)}I", *(each % 2**32 for each in numbers))


def _opaque(data: bytes) -> bytes:
    return len(data).to_bytes(4) + data + bytes(-len(data) % 4)


def _record(kind: int, data: bytes) -> bytes:
    return kind.to_bytes(4) + _opaque(data)


def _headers_of(ethertype: int, start: bytes) -> bytes:
    """Returns the IP header and the first of the transport's. sFlow is not encrypted, so the payload stays here."""
    if ethertype == _IPV4 and len(start) >= 20:
        size, protocol = 4 * (start[0] & 0xF), start[9]
        if int.from_bytes(start[6:8]) & 0x1FFF:  # It is a later fragment.
            return start[:size]
    elif ethertype == _IPV6 and len(start) >= 40:
        size, protocol = 40, start[6]
    else:
        return b""
    return start[: size + (20 if protocol == _TCP else 8)]


class Encoder:
    """Keeps the sequence numbers, by which a collector notices loss and a restart."""

    def __init__(self, started: float) -> None:
        self._started = started
        self._datagrams = self._lost = 0
        self._flow_samples: Counter[int] = Counter()
        self._counter_samples: Counter[int] = Counter()
        self._pools: Counter[int] = Counter()  # the packets for which each link's samples stand

    def flow_samples(self, taken: bytes, lost: int, sources: Mapping[bytes, Source]) -> Iterator[bytes]:
        """`sources` has the links by their names, which are padded as in a sample."""
        self._lost += lost
        for link, next_link, rate, length, ethertype, macs, size, is_ours, start in SAMPLE.iter_unpack(taken):
            headers = _headers_of(ethertype, start[:size])
            if (source := sources.get(link)) is None or not (headers or source.is_ethernet):
                continue
            if source.is_ethernet:
                tag = b"\x81\0" + source.vlan.to_bytes(2) if source.vlan else b""
                frame = macs + tag + ethertype.to_bytes(2)
                header = _words(_ETHERNET, len(frame) + length + 4, 4) + _opaque(frame + headers)  # 4 is the checksum.
            else:
                header = _words(_HEADER_KINDS[ethertype], length, 0) + _opaque(headers)
            index, way_out = source.index, sources.get(next_link)
            output = way_out.index if way_out else _GATEWAY_ITSELF * is_ours
            self._flow_samples[index] += 1
            self._pools[index] += rate
            fields = self._flow_samples[index], index, rate, self._pools[index], self._lost, index, output, 1
            yield _record(_FLOW_SAMPLE, _words(*fields) + _record(_RAW_HEADER, header))

    def counter_sample(self, interface: Json) -> bytes:
        index, counts, speed = interface["index"], interface["counters"], (interface["speed_mbps"] or 0) * 10**6
        is_enabled, is_full_duplex, unknown = 1, 1, _UNKNOWN_COUNT
        data = _words(index, interface["type"]) + speed.to_bytes(8)
        data += _words(is_full_duplex, is_enabled | interface["is_up"] << 1)
        data += counts["in_octets"].to_bytes(8)
        data += _words(counts["in_packets"], unknown, unknown, counts.get("in_discards", unknown), unknown, unknown)
        data += counts["out_octets"].to_bytes(8) + _words(counts["out_packets"], *[unknown] * 4, 0)
        self._counter_samples[index] += 1
        records = _record(_INTERFACE_COUNTERS, data) + _record(_PORT_NAME, _opaque(interface["name"].encode()))
        return _record(_COUNTER_SAMPLE, _words(self._counter_samples[index], index, 2) + records)

    def datagrams(self, agent: IPAddress, samples: Iterable[bytes], now: float) -> Iterator[bytes]:
        start = _words(5, 1 if agent.version == 4 else 2) + agent.packed
        for batch in _batches(samples, _LARGEST_DATAGRAM - len(start) - 16):
            self._datagrams += 1
            yield start + _words(0, self._datagrams, int(1000 * (now - self._started)), len(batch)) + b"".join(batch)


def _batches(samples: Iterable[bytes], room: int) -> Iterator[list[bytes]]:
    batch: list[bytes] = []
    size = 0
    for sample in samples:
        if size + len(sample) > room:
            yield batch
            batch, size = [], 0
        batch.append(sample)
        size += len(sample)
    if batch:
        yield batch
