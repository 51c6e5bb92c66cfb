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
from pathlib import Path

from tests.support.dataplane.packets import ethertype_of
from tests.support.dataplane.process import DPDK_OPTIONS, wait_for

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
        """A VLAN's tag takes the place of the packet's first bytes, and may begin with zero too."""
        return self.bytes[0] == 0 and bytes(self.link_header[12:]) != b"\x81\0"


class Sent(ctypes.Structure):
    _fields_ = (("packets", c_uint64), ("bytes", c_uint64), ("posts", c_uint64), ("unused", c_uint64 * 5))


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
        ("has_channels", c_uint64),
        ("ballast", c_uint32),
        ("is_timed", c_uint16),
        ("further_queue_pairs", c_uint16),
        ("sent", Sent * 4),
        ("latencies", c_uint32 * LATENCY_STEPS),
        ("lengths", c_uint16 * TEMPLATE_MAX),
        ("templates", c_uint8 * (TEMPLATE_MAX * TEMPLATE_SIZE)),
        ("samples", Sample * SAMPLE_MAX),
        ("channels", c_uint16 * TEMPLATE_MAX),
        ("byte_time", c_uint64),
    )


@dataclasses.dataclass(frozen=True)
class Outflow:
    packets_per_second: float
    bytes_per_second: float
    posts_per_second: float
    samples: list[Sample]


def ballast():
    """Returns a number of buffers whose first 2 kB together are half as large again as the CPU's largest cache."""
    sizes = Path("/sys/devices/system/cpu/cpu0/cache").glob("index*/size")
    kilobytes = max(int(path.read_text().removesuffix("K\n")) for path in sizes)
    return kilobytes * 3 // 4 // 32 * 32


class Load:
    def __init__(self, is_cold=False):
        self.descriptor = os.memfd_create("load")
        os.ftruncate(self.descriptor, ctypes.sizeof(Shared))
        self.shared = Shared.from_buffer(mmap.mmap(self.descriptor, ctypes.sizeof(Shared)))
        self.shared.ballast = ballast() if is_cold else 0

    @property
    def dpdk_options(self):
        """Returns DPDK's options, with enough memory for the ballast."""
        return [*DPDK_OPTIONS, "-m", str(1024 + self.shared.ballast // 64)]

    def offer(self, packets, ethertype=None, channels=None):
        """Sets the packets that the devices offer in an endless cycle.

        Only the first 64 bytes of each are used, and the rest is zero. `channels` gives each packet its own VLAN on
        Ethernet, or its own QPN on InfiniBand.
        """
        count = 1 << (len(packets) - 1).bit_length()
        packets = list(itertools.islice(itertools.cycle(packets), count))
        self.shared.has_channels = bool(channels)
        if channels:
            self.shared.channels[:count] = list(itertools.islice(itertools.cycle(channels), count))
        headers = b"".join(packet[:TEMPLATE_SIZE].ljust(TEMPLATE_SIZE, b"\0") for packet in packets)
        ctypes.memmove(self.shared.templates, headers, len(headers))
        self.shared.lengths[: len(packets)] = [len(packet) for packet in packets]
        self.shared.template_mask = len(packets) - 1
        self.shared.type[:] = (ethertype or ethertype_of(packets[0])) + bytes(2)

    def pace(self, packets_per_second):
        """Sets the rate at which packets arrive. With None, they arrive as fast as the contender takes them."""
        self.shared.interval = round(256 * self.shared.cycles_per_second / (packets_per_second or math.inf))

    def _reading(self):
        totals = (sum(getattr(each, name) for each in self.shared.sent) for name in ("packets", "bytes", "posts"))
        return *totals, time.perf_counter()

    @property
    def packets_sent(self):
        return self._reading()[0]

    def start(self, source):
        packets = self.packets_sent
        self.shared.source = source
        wait_for(lambda: self.packets_sent > packets, "the first packet to leave")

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
        *totals, seconds = (after - earlier for after, earlier in zip(self._reading(), before, strict=True))
        self.stop()
        samples = [Sample.from_buffer_copy(each) for each in self.shared.samples[: self.shared.sample_count]]
        return Outflow(*(each / seconds for each in totals), samples)

    def latencies(self, source, packets_per_second):
        """Returns the median and 99th percentile of latency in microseconds, with packets evenly paced at this rate."""
        self.pace(packets_per_second)
        self.shared.is_timed = True
        self.measure(source)
        self.shared.is_timed = False
        self.pace(None)
        totals = list(itertools.accumulate(self.shared.latencies))
        steps = (bisect.bisect_left(totals, share * totals[-1]) for share in (0.5, 0.99))
        return [(step + 1) * LATENCY_STEP_CYCLES / self.shared.cycles_per_second * 1e6 for step in steps]
