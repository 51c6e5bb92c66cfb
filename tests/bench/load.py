"""Sets the load and reads what was sent, through memory that is shared with the devices (see devices/load.h)."""

import bisect
import ctypes
import dataclasses
import enum
import itertools
import math
import mmap
import os
import time
from ctypes import c_uint8, c_uint16, c_uint32, c_uint64

from tests.support.dataplane.packets import ethertype_of
from tests.support.dataplane.process import wait_for

TEMPLATE_MAX, TEMPLATE_SIZE, STAMP_OFFSET = 131072, 64, 56
SAMPLE_MAX, LATENCY_STEPS, LATENCY_STEP_CYCLES = 64, 8192, 16
WARM_UP, RUN = 0.05, 0.15  # seconds


class Source(enum.IntEnum):
    NONE, ETHERNET, INFINIBAND = range(3)


class Sample(ctypes.Structure):
    _fields_ = (
        ("queue", c_uint32),
        ("length", c_uint32),
        ("lid", c_uint16),
        ("link_header", c_uint8 * 14),
        ("bytes", c_uint8 * 9216),
    )

    @property
    def packet(self):
        return bytes(self.bytes)[: self.length]

    @property
    def is_arp(self):
        return self.bytes[0] == 0


class Sent(ctypes.Structure):
    _fields_ = (("packets", c_uint64), ("bytes", c_uint64), ("unused", c_uint64 * 6))


class Shared(ctypes.Structure):
    _fields_ = (
        ("source", c_uint32),
        ("qpn", c_uint32),
        ("type", c_uint8 * 4),
        ("template_mask", c_uint32),
        ("interval", c_uint64),
        ("cycles_per_second", c_uint64),
        ("sample_count", c_uint64),
        ("is_multicast", c_uint64),
        ("unused", c_uint64 * 2),
        ("sent", Sent * 4),
        ("latencies", c_uint32 * LATENCY_STEPS),
        ("lengths", c_uint16 * TEMPLATE_MAX),
        ("templates", c_uint8 * (TEMPLATE_MAX * TEMPLATE_SIZE)),
        ("samples", Sample * SAMPLE_MAX),
    )


@dataclasses.dataclass(frozen=True)
class Outflow:
    packets_per_second: float
    bytes_per_second: float
    samples: list[Sample]


class Load:
    def __init__(self):
        self.descriptor = os.memfd_create("load")
        os.ftruncate(self.descriptor, ctypes.sizeof(Shared))
        self.shared = Shared.from_buffer(mmap.mmap(self.descriptor, ctypes.sizeof(Shared)))

    def offer(self, packets, ethertype=None):
        """Sets the packets that the devices offer in an endless cycle.

        Their number must be a power of two. Only the first 64 bytes of each are used, and the rest is zero.
        """
        headers = b"".join(packet[:TEMPLATE_SIZE].ljust(TEMPLATE_SIZE, b"\0") for packet in packets)
        ctypes.memmove(self.shared.templates, headers, len(headers))
        self.shared.lengths[: len(packets)] = [len(packet) for packet in packets]
        self.shared.template_mask = len(packets) - 1
        self.shared.type[:] = (ethertype or ethertype_of(packets[0])) + bytes(2)

    def pace(self, packets_per_second):
        """Sets the rate at which packets arrive. With None, they arrive as fast as the contender takes them."""
        self.shared.interval = round(256 * self.shared.cycles_per_second / (packets_per_second or math.inf))

    def _reading(self):
        sent = self.shared.sent
        return sum(each.packets for each in sent), sum(each.bytes for each in sent), time.perf_counter()

    def start(self, source):
        packets = self._reading()[0]
        self.shared.source = source
        wait_for(lambda: self._reading()[0] > packets, "the first packet to leave")

    def stop(self):
        self.shared.source = Source.NONE
        time.sleep(WARM_UP / 10)

    def measure(self, source):
        self.start(source)
        time.sleep(WARM_UP)
        self.shared.sample_count = 0
        ctypes.memset(self.shared.latencies, 0, ctypes.sizeof(self.shared.latencies))
        before = self._reading()
        time.sleep(RUN)
        packets, size, seconds = (after - earlier for after, earlier in zip(self._reading(), before, strict=True))
        self.stop()
        samples = [Sample.from_buffer_copy(each) for each in self.shared.samples[: self.shared.sample_count]]
        return Outflow(packets / seconds, size / seconds, samples)

    def latencies(self, source, packets_per_second):
        """Returns the median and 99th percentile of latency in microseconds, with packets evenly paced at this rate."""
        self.pace(packets_per_second)
        self.measure(source)
        self.pace(None)
        totals = list(itertools.accumulate(self.shared.latencies))
        steps = (bisect.bisect_left(totals, share * totals[-1]) for share in (0.5, 0.99))
        return [(step + 1) * LATENCY_STEP_CYCLES / self.shared.cycles_per_second * 1e6 for step in steps]
