"""The page through which the benchmark sets the load and reads what left (devices/load.h)."""

import ctypes
import enum
import mmap
import os
import time

HEADERS = 48
WARM_UP, RUN = 0.1, 0.4  # seconds


class Source(enum.IntEnum):
    NONE, ETHERNET, INFINIBAND = range(3)


class Page(ctypes.Structure):
    _fields_ = (
        ("source", ctypes.c_uint32),
        ("qpn", ctypes.c_uint32),
        ("length", ctypes.c_uint32),
        ("type", ctypes.c_uint8 * 4),
        ("offered", ctypes.c_uint8 * HEADERS),
        ("expected", ctypes.c_uint8 * HEADERS),
        ("exit_qpn", ctypes.c_uint32),
        ("exit_port", ctypes.c_uint16),
        ("exit_mac", ctypes.c_uint8 * 6),
        ("padding", ctypes.c_uint8 * 4),
        ("sent", ctypes.c_uint64),
        ("checked", ctypes.c_uint64),
        ("wrong", ctypes.c_uint64),
    )


class Load:
    def __init__(self):
        self.descriptor = os.memfd_create("load")
        os.ftruncate(self.descriptor, mmap.PAGESIZE)
        self.page = Page.from_buffer(mmap.mmap(self.descriptor, mmap.PAGESIZE))

    def describe(self, packet, expected, ethertype):
        self.page.length = len(packet)
        self.page.type[:] = ethertype + bytes(2)
        self.page.offered[:] = packet.ljust(HEADERS, b"\0")[:HEADERS]
        self.page.expected[:] = expected.ljust(HEADERS, b"\0")[:HEADERS]

    def measure(self, source):
        """Millions of packets a second, counted where they leave."""
        page = self.page
        page.source = source
        time.sleep(WARM_UP)
        sent, checked, wrong, started = page.sent, page.checked, page.wrong, time.perf_counter()
        time.sleep(RUN)
        rate = (page.sent - sent) / (time.perf_counter() - started) / 1e6
        checked, wrong = page.checked - checked, page.wrong - wrong
        page.source = Source.NONE
        time.sleep(WARM_UP / 4)
        if wrong or not checked:
            raise SystemExit(f"{wrong} of {checked} sampled packets left wrongly, so there is no figure")
        return rate
