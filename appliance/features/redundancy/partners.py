"""Exchanges hellos with the other gateway of a pair, on each link that has virtual addresses."""

import asyncio
import socket
import struct
from collections import Counter, deque
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import batched

from appliance.core.addresses import IPAddress
from appliance.core.timers import now
from appliance.features.redundancy.config.groups import HELLO_PORT, VRRP_GROUPS
from appliance.features.redundancy.hello import HOSTS_PER_HELLO, Hello

INTERVAL = 1.0
MAX_HOSTS = 4096  # This is as many addresses as the resolver can queue.
_MEMORY = 5 * INTERVAL
_HOST_MEMORY = 60.0
_HOSTS_PER_TURN = 10 * HOSTS_PER_HELLO
_MAX_SENDERS = 8
_IP_MTU_DISCOVER, _NEVER, _IPV6_MTU = 10, 0, 24


@dataclass(frozen=True, slots=True)
class Heard:
    hello: Hello
    address: str
    link: str
    time: float


def _open(twin: str, index: int, version: int) -> socket.socket:
    channel = socket.socket(socket.AF_INET if version == 4 else socket.AF_INET6, socket.SOCK_DGRAM)
    try:
        channel.setblocking(False)
        channel.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, twin.encode())
        group = VRRP_GROUPS[version]
        # Linux is told to fragment a long hello, because multicast on InfiniBand has a far smaller MTU than the twin.
        if version == 4:
            channel.bind((str(group), HELLO_PORT))
            channel.setsockopt(socket.IPPROTO_IP, socket.IP_ADD_MEMBERSHIP, struct.pack("=4s4xi", group.packed, index))
            channel.setsockopt(socket.IPPROTO_IP, socket.IP_MULTICAST_LOOP, 0)
            channel.setsockopt(socket.IPPROTO_IP, _IP_MTU_DISCOVER, _NEVER)
        else:
            channel.bind((str(group), HELLO_PORT, 0, index))
            channel.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_JOIN_GROUP, struct.pack("=16si", group.packed, index))
            channel.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_MULTICAST_LOOP, 0)
            channel.setsockopt(socket.IPPROTO_IPV6, _IPV6_MTU, 1280)
    except OSError:
        channel.close()
        raise
    return channel


class Channel:
    def __init__(
        self, twin: str, index: int, version: int, counters: Counter[str], on_news: Callable[[], None]
    ) -> None:
        self.place = index, version
        self._twin = twin
        self._counters = counters
        self._on_news = on_news
        self._heard: dict[str, Heard] = {}
        self._hosts: dict[IPAddress, float] = {}  # the hosts that the partner has named, and when it last did
        self._to_tell: deque[IPAddress] = deque()  # our own hosts, in the order in which we will name them
        self._last: tuple[Hello, float] | None = None
        self._socket = _open(twin, index, version)
        asyncio.get_running_loop().add_reader(self._socket, self._read)

    def close(self) -> None:
        asyncio.get_running_loop().remove_reader(self._socket)
        self._socket.close()

    @property
    def heard(self) -> list[Heard]:
        return [each for each in self._heard.values() if now() - each.time < _MEMORY]

    @property
    def hosts(self) -> list[IPAddress]:
        return [address for address, time in self._hosts.items() if now() - time < _HOST_MEMORY]

    def say(self, hello: Hello, hosts: Collection[IPAddress]) -> None:
        """Sends the hello at once if it has changed, and otherwise once in each interval."""
        if self._last and self._last[0] == hello and now() - self._last[1] < INTERVAL * 0.9:
            return
        self._last = hello, now()
        for some in [*batched(self._next_of(hosts), HOSTS_PER_HELLO, strict=False)] or [()]:
            with suppress(OSError):  # The twin is down.
                self._socket.sendto(replace(hello, hosts=some).encode(), (str(VRRP_GROUPS[self.place[1]]), HELLO_PORT))

    def _next_of(self, hosts: Collection[IPAddress]) -> list[IPAddress]:
        """Returns the hosts to name in the next hellos. New hosts come first, and the others take turns."""
        new = set(hosts).difference(self._to_tell)
        self._to_tell = deque([*new, *(each for each in self._to_tell if each in hosts)][:MAX_HOSTS])
        turn = list(self._to_tell)[:_HOSTS_PER_TURN]
        self._to_tell.rotate(-len(turn))
        return turn

    def _read(self) -> None:
        try:
            datagram, (sender, *_) = self._socket.recvfrom(4096)
        except OSError:
            return
        self._heard = {each.address: each for each in self.heard}
        hello, earlier = Hello.decode(datagram), self._heard.get(sender)
        if hello is None or (earlier is None and len(self._heard) == _MAX_SENDERS):
            self._counters["bad_hellos"] += 1
            return
        self._heard[sender] = Heard(hello, sender, self._twin, now())
        for address in hello.hosts:
            self._hosts.pop(address, None)
            self._hosts[address] = now()
            if len(self._hosts) > MAX_HOSTS:
                del self._hosts[next(iter(self._hosts))]
        if earlier is None or earlier.hello.roles != hello.roles:
            self._on_news()


class Partners:
    def __init__(self, counters: Counter[str], on_news: Callable[[], None]) -> None:
        self.channels: dict[str, Channel] = {}
        self._counters = counters
        self._on_news = on_news

    def listen_on(self, places: Mapping[str, tuple[int, int]]) -> None:
        """Keeps a channel open on just these twins. `places` gives each twin's interface index and IP version."""
        for name in [name for name, channel in self.channels.items() if places.get(name) != channel.place]:
            self.channels.pop(name).close()
        for name in places.keys() - self.channels.keys():
            with suppress(OSError):  # The twin has just gone.
                self.channels[name] = Channel(name, *places[name], self._counters, self._on_news)

    def heard(self) -> Iterator[Heard]:
        return (each for channel in self.channels.values() for each in channel.heard)

    def hellos(self) -> Iterator[tuple[str, Hello]]:
        return ((each.link, each.hello) for each in self.heard())

    def of_group(self, number: int) -> Heard | None:
        """Returns the latest hello that names this group, or None if there is no recent one."""
        heard = [each for each in self.heard() if number in each.hello.roles]
        return max(heard, key=lambda each: each.time) if heard else None
