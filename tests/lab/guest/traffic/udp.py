"""Sends numbered UDP datagrams without DF. The report lists a datagram that arrives damaged as -1."""

import os

from endpoints import PMTUDISC_DONT, udp_pair
from numbered import exchange
from pace import beats


def run(
    source: str, destination: str, address: str, size: int, count: int = 0, flag: str | None = None
) -> dict[str, object]:
    sender, receiver = udp_pair(source, destination, address, PMTUDISC_DONT)
    filling = os.urandom(size - 4)
    return exchange(
        beats(count, flag),
        lambda number: sender.send(number.to_bytes(4) + filling),
        receiver,
        lambda datagram: int.from_bytes(datagram[:4]) if datagram[4:] == filling else -1,
    )
