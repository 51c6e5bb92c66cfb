"""Netlink requests, kept off the event loop."""

import asyncio
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, Concatenate

from pyroute2 import IPRoute, NetlinkError
from pyroute2.netlink.exceptions import NetlinkDumpInterrupted

from appliance.errors import Refused

type Netlink = Any  # pyroute2's IPRoute

_DUMP_RETRIES = 10


def _persevere[T](job: Callable[[], T]) -> T:
    """A dump fails if its table changes meanwhile. Every job may be repeated."""
    for _ in range(_DUMP_RETRIES):
        with suppress(NetlinkDumpInterrupted):
            return job()
    return job()


class Kernel:
    """pyroute2 blocks, so one thread makes every request, in the order asked."""

    def __init__(self) -> None:
        self._netlink = IPRoute()
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="netlink")

    async def run[**P, T](self, job: Callable[Concatenate[Netlink, P], T], *args: P.args, **kwargs: P.kwargs) -> T:
        try:
            return await asyncio.wrap_future(
                self._thread.submit(_persevere, lambda: job(self._netlink, *args, **kwargs))
            )
        except NetlinkError as error:
            raise Refused(f"Linux refused to {job.__name__.replace('_', ' ')}: {os.strerror(error.code)}") from None
        except OSError as error:
            raise Refused(f"Linux refused to {job.__name__.replace('_', ' ')}: {error}") from None

    def close(self) -> None:
        self._thread.shutdown(cancel_futures=True)
        self._netlink.close()
