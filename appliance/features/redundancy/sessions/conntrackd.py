"""Runs conntrackd, and exchanges datagrams with it over the loopback interface."""

import asyncio
import re
import socket
import struct
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from appliance.core.errors import Refused
from appliance.core.locations import SESSIONS_PORT
from appliance.features.redundancy.sessions.messages import CARRIED_MARKS
from appliance.linux.netfilter import conntrack

LISTENS_AT, SENDS_TO = ("127.0.0.1", SESSIONS_PORT), ("127.0.0.2", SESSIONS_PORT)

# These are the requests of conntrackd's control socket, behind its options -B, -s runtime, -f internal and -R.
_SEND_CACHE, _STATISTICS, _FLUSH_CACHE, _READ_KERNEL = 22, 30, 33, 44
_NEVER_FORWARDED = ("127.0.0.0/8", "224.0.0.0/4", "255.255.255.255", "::1", "fe80::/10", "ff00::/8")
_PATIENCE = 120.0
# conntrackd sends its whole table without a pause, at about 100 bytes for each flow.
_OUR_BUFFER = 128 * 2**20
_ITS_BUFFER = 2**20
_DATAGRAM_OVERHEAD = 2048  # Linux charges a socket's buffer about this much for each datagram, besides its bytes.
_SO_RCVBUFFORCE, _SO_MEMINFO = 33, 55
_MEMINFO_DROPS = struct.Struct("32xI")


def config_file(directory: Path) -> str:
    """Returns conntrackd's config.

    Without the external cache, a partner's flows go straight into Linux, where the first packet after a failover finds
    them. The mode NOTRACK leaves reliability to the relay.
    """
    ignored = "\n            ".join(f"IPv{6 if ':' in x else 4}_address {x}" for x in _NEVER_FORWARDED)
    return f"""\
Sync {{
    Mode NOTRACK {{
        DisableExternalCache on
    }}
    UDP {{
        IPv4_address {LISTENS_AT[0]}
        IPv4_Destination_Address {SENDS_TO[0]}
        Port {SESSIONS_PORT}
        Interface lo
        RcvSocketBuffer {_ITS_BUFFER}
        Checksum on
    }}
}}
General {{
    Systemd off
    HashSize {2**18}
    HashLimit {2**23}
    LockFile {directory}/conntrackd.lock
    UNIX {{
        Path {directory}/conntrackd.sock
    }}
    NetlinkBufferSize {2**26}
    NetlinkBufferSizeMaxGrowth {2**28}
    NetlinkOverrunResync off
    EventIterationLimit 10000
    Filter From Userspace {{
        Address Ignore {{
            {ignored}
        }}
    }}
}}
"""


class Conntrackd:
    def __init__(self, directory: Path, on_datagram: Callable[[bytes], None]) -> None:
        self._directory = directory
        self._control = str(directory / "conntrackd.sock")
        self._on_datagram = on_datagram
        self._socket = socket.socket(socket.AF_INET, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK)
        self._statistics = b""
        self._giving = asyncio.Lock()
        self._unsettled = 0  # the bytes that conntrackd may not have read yet

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Runs conntrackd during the block. If it ends early, the next request raises OSError."""
        file, loop = self._directory / "appliance-conntrackd.conf", asyncio.get_running_loop()
        file.write_text(config_file(self._directory))
        for name in "conntrackd.lock", "conntrackd.sock":
            (self._directory / name).unlink(missing_ok=True)
        with self._socket:
            self._socket.setsockopt(socket.SOL_SOCKET, _SO_RCVBUFFORCE, _OUR_BUFFER)
            self._socket.bind(SENDS_TO)
            process = await asyncio.create_subprocess_exec("conntrackd", "-C", file)
            try:
                while not await self._answers():
                    if process.returncode is not None:
                        raise Refused("conntrackd did not start")
                    await asyncio.sleep(0.05)
                loop.add_reader(self._socket, self._read)
                yield
            finally:
                loop.remove_reader(self._socket)
                with suppress(ProcessLookupError):
                    process.kill()
                await process.wait()

    async def _answers(self) -> bool:
        with suppress(FileNotFoundError, ConnectionError):
            return bool(await self._ask(_STATISTICS))
        return False

    async def _ask(self, *requests: int) -> bytes:
        """Returns the answer to the last request. conntrackd hangs up only once a request is carried out."""

        def ask(request: int) -> bytes:
            with socket.socket(socket.AF_UNIX) as control:
                control.settimeout(_PATIENCE)
                control.connect(self._control)
                control.sendall(struct.pack("i", request))
                return b"".join(iter(lambda: control.recv(4096), b""))

        return await asyncio.to_thread(lambda: [*map(ask, requests)][-1])

    def _read(self) -> None:
        with suppress(BlockingIOError):
            while True:
                self._on_datagram(self._socket.recv(2**16))

    async def settle(self) -> None:
        """Waits until Linux has all that conntrackd was given, and we have all that Linux had reported to it.

        conntrackd serves every socket that is ready in each round of its loop, and sends in the round after it has read
        an event. So both have happened by the time that it answers in a third round.
        """
        self._statistics = await self._ask(*[_STATISTICS] * 3)
        self._read()

    async def give(self, datagram: bytes) -> None:
        """Passes on a partner's datagram, but no faster than conntrackd can read."""
        async with self._giving:
            if self._unsettled > _ITS_BUFFER // 2:
                await self.settle()
                self._unsettled = 0
            self._socket.sendto(datagram, LISTENS_AT)
            self._unsettled += len(datagram) + _DATAGRAM_OVERHEAD

    def count_losses(self) -> int:
        """Returns how often news of our flows was lost on its way through conntrackd, up to the last `settle`."""
        overruns = re.search(rb"netlink overrun:\s*(\d+)", self._statistics)
        memory = self._socket.getsockopt(socket.SOL_SOCKET, _SO_MEMINFO, _MEMINFO_DROPS.size)
        return int(_MEMINFO_DROPS.unpack(memory)[0]) + (int(overruns[1]) if overruns else 0)

    async def send_all(self) -> None:
        """Has conntrackd send all of Linux's flows, with their present timeouts.

        It reads them twice, because it sends a flow that it has seen only once as new. A partner would then delete its
        own entry and make another, although packets may be using it.
        """
        await self._ask(_FLUSH_CACHE, _READ_KERNEL, _READ_KERNEL, _SEND_CACHE)
        await self.settle()

    async def forget_sent(self) -> None:
        """Empties the cache of the flows that conntrackd has sent. It keeps those that a partner ends for ever."""
        await self._ask(_FLUSH_CACHE)

    async def end_flows(self) -> None:
        """Deletes all flows from Linux but the gateway's own. conntrackd forgets them first, so it reports none."""
        await self.forget_sent()
        for mark in CARRIED_MARKS:
            await asyncio.to_thread(conntrack.end_flows_with, mark, mark)
