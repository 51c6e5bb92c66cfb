"""Remembers the latest senders and destinations of the packets that Linux drops, from what our rules log."""

import asyncio
import socket
from collections import defaultdict
from contextlib import closing, suppress
from dataclasses import replace

from appliance.capture.drops import MAX_PAIRS, DropSample
from appliance.capture.summary import ends_of, framed
from appliance.core.logs import log
from appliance.core.timers import now
from appliance.features.netfilter.base_table import DROPS, TOLD_BY_ICMP
from appliance.features.netfilter.dropping import DROPS_GROUP
from appliance.features.netfilter.rule_hits import LOG_PREFIX, RuleLog
from appliance.linux import rtnetlink
from appliance.linux.netfilter import nft_log

_HEADER_SIZE, _IN_INDEX, _OUT_INDEX, _PAYLOAD, _PREFIX = 4, 4, 5, 9, 10
_ICMP_HEADER = 8
_READS_PER_TURN = 64


class DropLog:
    def __init__(self, rule_log: RuleLog) -> None:
        self._rule_log = rule_log
        # For each reason, this has the time and the sample of each pair, with the oldest first.
        self._pairs: defaultdict[str, dict[object, tuple[float, DropSample]]] = defaultdict(dict)

    def add(self, reason: str, link: str | None, packet: bytes, time: float) -> None:
        """Remembers a packet that our rules have logged. It ignores what a site's own rules may log to our group."""
        if reason.startswith(LOG_PREFIX):
            self._rule_log.add(reason, packet, time)
        if reason in TOLD_BY_ICMP and packet:
            packet = packet[(4 * (packet[0] & 0xF) if packet[0] >> 4 == 4 else 40) + _ICMP_HEADER :]
        elif reason not in DROPS:
            return
        frame = framed(packet)
        if ends := ends_of(frame):
            pairs, key = self._pairs[reason], (link, ends.source, ends.destination)
            count = pairs.pop(key)[1].count if key in pairs else 0
            pairs[key] = time, DropSample(reason, frame, 0, count + 1, link)
            if len(pairs) > MAX_PAIRS:
                del pairs[next(iter(pairs))]

    def samples(self, time: float) -> list[DropSample]:
        return [
            replace(sample, seconds_ago=time - then) for each in self._pairs.values() for then, sample in each.values()
        ]

    async def listen(self) -> None:
        """Reads the log until it is cancelled."""
        loop = asyncio.get_running_loop()
        listener, is_listening = nft_log.listen(DROPS_GROUP)
        with closing(listener):
            if not is_listening:
                log.warning("cannot tell whose packets Linux drops", reason=f"nflog group {DROPS_GROUP} is in use")
                return
            loop.add_reader(listener, self._read, listener)
            try:
                await loop.create_future()
            finally:
                loop.remove_reader(listener)

    def _read(self, listener: socket.socket) -> None:
        with suppress(OSError):  # There is no more to read, or the socket has overflowed and lost some samples.
            for _ in range(_READS_PER_TURN):
                for message in rtnetlink.messages(listener.recv(65536)):
                    found = rtnetlink.attributes(message.body, _HEADER_SIZE)
                    reason = found.get(_PREFIX, b"").rstrip(b"\0").decode(errors="replace")
                    # An ICMP error leaves by the link that the dropped packet came from.
                    index = found.get(_OUT_INDEX if reason in TOLD_BY_ICMP else _IN_INDEX, b"")
                    self.add(reason, _name_of(int.from_bytes(index)), found.get(_PAYLOAD, b""), now())


def _name_of(index: int) -> str | None:
    with suppress(OSError):
        return socket.if_indextoname(index)
    return None
