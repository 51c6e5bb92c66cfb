"""Sends numbered packets and notes the order in which they arrive."""

import select
import socket
import time
from collections.abc import Callable, Iterable

from endpoints import PATIENCE


def exchange(
    numbers: Iterable[int], send: Callable[[int], object], receiver: socket.socket, read: Callable[[bytes], int | None]
) -> dict[str, object]:
    sent = sum(1 for number in numbers if send(number))
    # The receiver's buffer holds the whole stream, so reading can wait until now.
    received: list[int] = []
    deadline = time.monotonic() + PATIENCE
    while select.select([receiver], [], [], max(0, deadline - time.monotonic()) if len(received) < sent else 0)[0]:
        if (number := read(receiver.recv(65536))) is not None:
            received.append(number)
    return {"sent": sent, "received": received}
