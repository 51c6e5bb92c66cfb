"""Sends one link's router advertisements, and listens for its hosts' solicitations."""

import asyncio
import socket
from contextlib import suppress
from ipaddress import IPv6Address

from appliance.core.addresses import IPAddress
from appliance.core.timers import Alarm, now
from appliance.core.varlink import Json
from appliance.features.dhcp.advertisement import ADVERTISEMENT, SOLICITATION, Advertisement, Schedule
from appliance.features.dhcp.mtus import mtus_of
from appliance.gateway.gateway import Gateway
from appliance.linux import frames

COUNTERS = {"router_advertisements": "router advertisements that the gateway has sent"}

_ALL_NODES = IPv6Address("ff02::1")
_ICMP6_FILTER = 1
_ONLY_SOLICITATIONS = (~(1 << SOLICITATION)).to_bytes(32, "little", signed=True)
_RETRY = 2.0
_MOST_QUEUED = 8  # The smallest socket buffer holds fewer solicitations than this.


def _listen(twin: str) -> socket.socket:
    """Each link has a socket of its own, so that a flood on one drowns no other's solicitations."""
    listener = socket.socket(socket.AF_INET6, socket.SOCK_RAW | socket.SOCK_NONBLOCK, socket.IPPROTO_ICMPV6)
    try:
        listener.setsockopt(socket.IPPROTO_ICMPV6, _ICMP6_FILTER, _ONLY_SOLICITATIONS)
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, twin.encode())
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 0)
    except OSError:
        listener.close()
        raise
    return listener


class Advertiser:
    def __init__(self, gateway: Gateway, name: str, wanted: Advertisement) -> None:
        self.failure: str | None = None
        self._gateway = gateway
        self._name = name
        self._wanted = wanted
        self._former: Advertisement | None = None  # Hosts may still believe this one.
        self._state: object = None
        self._schedule = Schedule()
        self._alarm = Alarm(self._ring)
        self._listener: socket.socket | None = None

    def follow(self, wanted: Advertisement) -> None:
        """Tells the hosts soon if the advertisement, the link's MTU or its twin has changed."""
        if wanted.source != self._wanted.source:
            self.withdraw()
        if wanted != self._wanted:
            self._former, self._wanted = self._wanted, wanted
        link = self._gateway.find(self._name)
        if (state := (wanted, self._mtu(), link and link.index)) != self._state:
            self._state = state
            self._close_listener()
            self.tell_soon()

    def tell_soon(self) -> None:
        self._schedule.on_news()
        self._alarm.set(max(self._schedule.due, now()))

    def withdraw(self) -> None:
        with suppress(OSError):
            self._send(self._wanted.withdrawn().body(None, self._wanted))

    def close(self) -> None:
        self._alarm.cancel()
        self._close_listener()

    def describe(self) -> Json:
        return {"link": self._name, "source": (source := self._source()) and str(source), "mtu": self._mtu()}

    def _mtu(self) -> int | None:
        mtus = mtus_of(self._gateway, self._name)
        return mtus.told(self._wanted.mtu) if mtus else None

    def _source(self) -> IPAddress | None:
        """Returns the address to advertise from, or None while the link is down or a partner has that address."""
        link = self._gateway.find(self._name)
        if link is None or link.reason:
            return None
        source = self._wanted.source or (link.link_local.ip if link.link_local else None)
        return source if any(each.ip == source for each in self._gateway.mirror.usable_addresses(self._name)) else None

    def _send(self, body: bytes) -> bool:
        if (source := self._source()) is None:
            return False
        frames.send(self._name, lambda mac: [frames.discovery(mac, source, _ALL_NODES, ADVERTISEMENT, body)])
        self._gateway.runtime.counters["router_advertisements"] += 1
        return True

    def _ring(self, time: float) -> None:
        self.failure, is_sent = None, False
        try:
            if self._source():
                self._listen_afresh()
                is_sent = self._send(self._wanted.body(self._mtu(), self._former))
        except OSError as error:
            self.failure = error.strerror
        if is_sent:
            self._schedule.on_sent(time)
            self._former = self._former if self._schedule.repeats_left else None
        self._alarm.set(self._schedule.due if is_sent else time + _RETRY)

    def _listen_afresh(self) -> None:
        """Discards the solicitations that have come so far, since one advertisement answers them all."""
        self._listener = listener = self._listener or _listen(self._name)
        with suppress(BlockingIOError):
            for _ in range(_MOST_QUEUED):
                listener.recv(1)
        asyncio.get_running_loop().add_reader(listener, self._on_solicited, listener)

    def _on_solicited(self, listener: socket.socket) -> None:
        asyncio.get_running_loop().remove_reader(listener)
        self._schedule.on_solicited()
        self._alarm.set(max(self._schedule.due, now()))

    def _close_listener(self) -> None:
        if self._listener:
            asyncio.get_running_loop().remove_reader(self._listener)
            self._listener.close()
            self._listener = None
