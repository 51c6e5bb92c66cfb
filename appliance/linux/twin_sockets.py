"""Opens and closes raw sockets of which there may be one or more for every twin."""

import asyncio
import fcntl
import resource
import socket
from concurrent.futures import ThreadPoolExecutor
from functools import cache

# libnftables waits with select(), and aborts the process if its own socket gets a descriptor of this number or more.
_FD_SETSIZE = 1024
_CLOSERS = ThreadPoolExecutor(8, "close")


@cache
def _allow_many_files() -> None:
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))


def open_raw_socket(family: int, protocol: int = 0) -> socket.socket:
    """Returns a socket that does not block, and that leaves the low descriptors to the libraries that need them."""
    _allow_many_files()
    with socket.socket(family, socket.SOCK_RAW, protocol) as low:
        channel = socket.socket(fileno=fcntl.fcntl(low, fcntl.F_DUPFD_CLOEXEC, _FD_SETSIZE))
    channel.setblocking(False)
    return channel


def open_packet_socket() -> socket.socket:
    return open_raw_socket(socket.AF_PACKET)


def close_aside(channel: socket.socket) -> None:
    """Closes the socket in a thread, because Linux takes milliseconds for each."""
    _CLOSERS.submit(channel.close)


async def wait_until_closed() -> None:
    """Waits for those closings, so that a caller who opens sockets again and again does not pile them up."""
    await asyncio.wrap_future(_CLOSERS.submit(int))
