"""Runs netlink requests on other threads, so that they do not block the event loop."""

import asyncio
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, Concatenate

from pyroute2 import IPRoute, NetlinkError
from pyroute2.netlink.exceptions import NetlinkDumpInterrupted

from appliance.core.errors import Refused

type Netlink = Any  # pyroute2's IPRoute

_DUMP_RETRIES = 10


def _retry[T](job: Callable[[], T]) -> T:
    """Runs a job, and repeats it if a table changed while it was being dumped. Every job must be safe to repeat."""
    for _ in range(_DUMP_RETRIES):
        with suppress(NetlinkDumpInterrupted):
            return job()
    return job()


class Kernel:
    """Runs netlink jobs in order on a single thread, because pyroute2 blocks."""

    def __init__(self) -> None:
        self._netlink = IPRoute()
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="netlink")

    async def run[**P, T](self, job: Callable[Concatenate[Netlink, P], T], *args: P.args, **kwargs: P.kwargs) -> T:
        return await self._run_on(self._thread, job.__name__, lambda: job(self._netlink, *args, **kwargs))

    async def run_aside[T](self, job: Callable[[], T]) -> T:
        """Runs a long job on another thread, so that other requests need not wait. It must open its own socket."""
        return await self._run_on(None, job.__name__, job)

    @staticmethod
    async def _run_on[T](thread: ThreadPoolExecutor | None, name: str, job: Callable[[], T]) -> T:
        try:
            return await asyncio.get_running_loop().run_in_executor(thread, _retry, job)
        except NetlinkError as error:
            raise Refused(f"Linux refused to {name.replace('_', ' ')}: {os.strerror(error.code)}") from None
        except OSError as error:
            raise Refused(f"Linux refused to {name.replace('_', ' ')}: {error}") from None

    def close(self) -> None:
        self._thread.shutdown(cancel_futures=True)
        self._netlink.close()
