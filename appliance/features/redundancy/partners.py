"""Exchanges hellos with the other gateways of our groups, on each of their election links."""

import asyncio
import math
import socket
import struct
from collections import Counter, deque
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from ipaddress import ip_address
from itertools import batched

from appliance.core.addresses import IPAddress
from appliance.core.limits import MAX_PEERS
from appliance.core.timers import now
from appliance.features.redundancy import notes
from appliance.features.redundancy.config.groups import HELLO_PORT, VRRP_GROUPS
from appliance.features.redundancy.hello import HOSTS_PER_HELLO, Hello, Role
from appliance.features.redundancy.notes import Note, Notebook

INTERVAL = 1.0
MAX_HOSTS = MAX_PEERS
_MEMORY = 5 * INTERVAL
_HOSTS_PER_TURN = 10 * HOSTS_PER_HELLO
_HOST_MEMORY = 90.0  # This is longer than it takes to name MAX_HOSTS in turn.
_MAX_SENDERS = 8
_LARGEST_HELLO = 16384
_IP_MTU_DISCOVER, _NEVER, _IPV6_MTU = 10, 0, 24


@dataclass(frozen=True, slots=True)
class Heard:
    hello: Hello
    address: str
    link: str
    time: float

    @property
    def ip(self) -> IPAddress:
        """The sender's address, without the scope that Linux adds to a link-local one."""
        return ip_address(self.address.partition("%")[0])

    @property
    def who(self) -> str:
        """Release a6a7f3e gives only its name."""
        return self.hello.sender or self.hello.name


def _news_in(hello: Hello) -> object:
    return hello.roles, hello.links, hello.shares, hello.sessions


def _from_source(index: int, source: IPAddress) -> tuple[int, int, bytes]:
    """Returns the control message that chooses a datagram's source address."""
    if source.version == 4:
        return socket.IPPROTO_IP, socket.IP_PKTINFO, struct.pack("=i4s4x", index, source.packed)
    return socket.IPPROTO_IPV6, socket.IPV6_PKTINFO, struct.pack("=16si", source.packed, index)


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
        self,
        twin: str,
        index: int,
        source: IPAddress,
        counters: Counter[str],
        on_news: Callable[[], None],
        notebook: Notebook,
    ) -> None:
        self.place = index, source
        self._twin = twin
        self._counters = counters
        self._on_news = on_news
        self._notebook = notebook
        self._heard: dict[str, Heard] = {}
        self._hosts: dict[IPAddress, float] = {}  # the hosts that the partner has named, and when it last did
        self._to_tell: deque[IPAddress] = deque()  # our own hosts, in the order in which we will name them
        self._last: Hello | None = None
        self._next_turn = -math.inf
        self._socket = _open(twin, index, source.version)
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

    def say(self, hello: Hello, hosts: Callable[[], Collection[IPAddress]]) -> None:
        """Sends the hello at once if it has changed, and otherwise once in each interval.

        Hosts are named only once in each interval, so that a run of changes cannot exceed the partners' rate limit.
        """
        is_due = now() >= self._next_turn
        if hello == self._last and not is_due:
            return
        self._last, self._next_turn = hello, now() + INTERVAL * 0.9 if is_due else self._next_turn
        for some in [*batched(self._next_of(hosts()) if is_due else (), HOSTS_PER_HELLO, strict=False)] or [()]:
            self.send(replace(hello, hosts=some).encode())

    def send(self, datagram: bytes) -> None:
        group = str(VRRP_GROUPS[self.place[1].version]), HELLO_PORT
        with suppress(OSError):  # The twin is down.
            self._socket.sendmsg([datagram], [_from_source(*self.place)], 0, group)

    def _next_of(self, hosts: Collection[IPAddress]) -> list[IPAddress]:
        """Returns the hosts to name in the next hellos. New hosts come first, and the others take turns."""
        new = set(hosts).difference(self._to_tell)
        self._to_tell = deque([*new, *(each for each in self._to_tell if each in hosts)][:MAX_HOSTS])
        turn = list(self._to_tell)[:_HOSTS_PER_TURN]
        self._to_tell.rotate(-len(turn))
        return turn

    def _read(self) -> None:
        try:
            datagram, (sender, *_) = self._socket.recvfrom(_LARGEST_HELLO)
        except OSError:
            return
        self._heard = {each.address: each for each in self.heard}
        if not datagram.startswith(notes.PREFIX):
            self._on_hello(Hello.decode(datagram), sender)
        elif (said := notes.decode(datagram)) is None:
            self._counters["bad_hellos"] += 1
        elif sender in self._heard:
            for note in said:
                self._notebook.add(self._heard[sender].who, note, now())

    def _on_hello(self, hello: Hello | None, sender: str) -> None:
        earlier = self._heard.get(sender)
        if hello is None or (earlier is None and len(self._heard) == _MAX_SENDERS):
            self._counters["bad_hellos"] += 1
            return
        self._heard[sender] = Heard(hello, sender, self._twin, now())
        for address in hello.hosts:
            self._hosts.pop(address, None)
            self._hosts[address] = now()
            if len(self._hosts) > MAX_HOSTS:
                del self._hosts[next(iter(self._hosts))]
        if earlier is None or _news_in(earlier.hello) != _news_in(hello):
            self._on_news()


class Partners:
    def __init__(self, counters: Counter[str], on_news: Callable[[], None]) -> None:
        self.channels: dict[str, Channel] = {}
        self.notebook = Notebook()
        self._counters = counters
        self._on_news = on_news

    def listen_on(self, places: Mapping[str, tuple[int, IPAddress]]) -> None:
        """Keeps a channel open on just these twins. `places` gives each twin's interface index and our address."""
        for name in [name for name, channel in self.channels.items() if places.get(name) != channel.place]:
            self.channels.pop(name).close()
        for name in places.keys() - self.channels.keys():
            with suppress(OSError):  # The twin has just gone.
                self.channels[name] = Channel(name, *places[name], self._counters, self._on_news, self.notebook)

    def heard(self) -> Iterator[Heard]:
        return (each for channel in self.channels.values() for each in channel.heard)

    def hellos(self) -> Iterator[tuple[str, Hello]]:
        return ((each.link, each.hello) for each in self.heard())

    def notes(self) -> Iterator[tuple[str, Note]]:
        """Yields the latest note on each twin, from each partner that is still heard."""
        present = {each.who for each in self.heard()}
        return ((twin, note) for twin, sender, note in self.notebook.notes(now()) if sender in present)

    def hosts_on(self, twin: str) -> list[IPAddress]:
        """Returns the hosts that the partners have lately named there."""
        return self.channels[twin].hosts if twin in self.channels else self.notebook.hosts(twin, now())

    def in_group(self, number: int) -> list[Heard]:
        """Returns the latest hello of each partner that has lately named this group. The master comes first."""
        heard = sorted((each for each in self.heard() if number in each.hello.roles), key=lambda each: each.time)
        latest = {each.who: each for each in heard}.values()
        return sorted(latest, key=lambda each: (list(Role).index(each.hello.roles[number]), each.hello.name, each.who))

    def of_group(self, number: int) -> Heard | None:
        """Returns the partner that is master of the group, or else the one that is readiest to be."""
        return next(iter(self.in_group(number)), None)

    def is_master_since(self, number: int, since: float) -> bool:
        """Returns whether a partner has said, after the time `since`, that it is master of the group.

        An older hello proves nothing, because a gateway that has left the group may have kept the addresses as its own.
        """
        return any(each.time > since and each.hello.roles[number] is Role.MASTER for each in self.in_group(number))
