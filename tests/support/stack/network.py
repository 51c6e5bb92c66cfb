"""Simulates the hosts around the gateway. A thread answers ARP and ND for them, and records their other packets."""

import os
import select
import struct
import threading
from dataclasses import dataclass, field
from ipaddress import ip_address

from tests.support.daemon.fabric import gid
from tests.support.dataplane.process import Varlink
from tests.support.dataplane.wires import MESSAGE_MAX, InfinibandWire, Message
from tests.support.stack.packets import ICMP, Packet, parse

ARP, IPV4, IPV6, VLAN = b"\x08\x06", b"\x08\x00", b"\x86\xdd", b"\x81\x00"
SOLICITATION, ADVERTISEMENT = (135, 0), (136, 0)
HOST_QPN = 0x50


@dataclass(frozen=True)
class Segment:
    """Identifies a VLAN or a partition by its number, whatever name the config gives to its link."""

    is_ethernet: bool
    number: int

    def __repr__(self):
        return f"VLAN {self.number}" if self.is_ethernet else f"partition {self.number:#x}"


def vlan(number):
    return Segment(True, number)


ETHERNET, FABRIC, PARTITION = vlan(0), Segment(False, 0xFFFF), Segment(False, 0x8001)


@dataclass(eq=False)
class Host:
    segment: Segment
    addresses: tuple[str, ...]
    number: int = field(repr=False)  # This is the end of the host's MAC on Ethernet, and its LID on InfiniBand.
    is_silent: bool = field(default=False, repr=False)
    offers_connected: bool = field(default=False, repr=False)
    # For each address of the gateway, this says whether the link address last heard for it offers connected mode.
    offered: dict[str, bool] = field(default_factory=dict, repr=False)

    def __getitem__(self, version):
        return next(each for each in self.addresses if ip_address(each).version == version)

    @property
    def link_address(self):
        if self.segment.is_ethernet:
            return b"\x02\0\0\0" + self.number.to_bytes(2)
        return bytes([0x80 * self.offers_connected]) + HOST_QPN.to_bytes(3) + gid(self.number).packed


@dataclass(frozen=True)
class Arrival:
    segment: Segment
    host: Host | None  # This is None if the packet went to a group, or to a host that does not exist.
    packet: Packet


class Network:
    def __init__(self, services):
        self.hosts: list[Host] = []
        self.arrivals: list[Arrival] = []
        # Each claim is an address that the gateway called its own in ARP or ND, and whether it was answering a request.
        self.claims: list[tuple[str, bool]] = []
        self.failure = None
        self.deaf: set[Segment] = set()  # Nothing that the gateway sends on these segments arrives.
        self._services = services
        # These are the MAC of the gateway's Ethernet port, and the QPN of its link on each segment.
        self._mac, self._qpns = bytes(6), {}
        self._lock = threading.Lock()
        self._stop = os.eventfd(0)
        self._thread = threading.Thread(target=self._listen)
        self._thread.start()

    def close(self):
        os.eventfd_write(self._stop, 1)
        self._thread.join()
        os.close(self._stop)

    def host(self, segment, *addresses):
        self.hosts.append(Host(segment, addresses, 10 + len(self.hosts)))
        return self.hosts[-1]

    def find_links(self):
        """Looks up the gateway's MAC and QPNs, which change whenever the dataplane opens a port or a link."""
        with self._lock:
            connection = Varlink(self._services.dataplane.path)
            with connection.socket:
                state = connection.ask("GetState", {})
            pkeys = {each["link"]: int.from_bytes(ip_address(each["mgid"]).packed[4:6]) for each in state["groups"]}
            macs = [bytes.fromhex(link["mac"].replace(":", "")) for link in state["links"] if "mac" in link]
            self._mac = macs[0] if macs else bytes(6)
            ports = {Segment(False, pkeys[x["name"]]): x["ports"][0] for x in state["links"] if x["name"] in pkeys}
            self._qpns = {segment: port["qpn"] for segment, port in ports.items()}

    def send(self, host, packet, to_all=False):
        data = bytes(packet)
        self._send(
            host, IPV6 if data[0] >> 4 == 6 else IPV4, data, to_all or ip_address(packet.destination).is_multicast
        )

    def send_tagged(self, host, tags, packet):
        """Sends an IPv4 packet on Ethernet, behind the given VLAN tags."""
        self._services.ethernet.send([self._mac + host.link_address + tags + IPV4 + bytes(packet)])

    def ask_for(self, host, address):
        """Makes the host ask who has the address, by an ARP broadcast or an ND multicast."""
        target = ip_address(address)
        if target.version == 4:
            self._send(host, ARP, arp_from(host, 1, ip_address(host[4]).packed, None, target.packed), to_all=True)
        else:
            group = str(ip_address(int(ip_address("ff02::1:ff00:0")) | int(target) % 2**24))
            payload = target.packed + option_of(host, 1)
            self.send(host, Packet(host[6], group, ICMP, 0, 0, kind=SOLICITATION, ttl=255, payload=payload))

    def claim(self, host, address):
        """Makes the host announce that it has the address, whether or not it answers for it."""
        own = ip_address(address).packed
        if len(own) == 4:
            self._send(host, ARP, arp_from(host, 1, own, None, own), to_all=True)
        else:
            news = {"kind": ADVERTISEMENT, "ttl": 255, "payload": own + option_of(host, 2)}
            self.send(host, Packet(address, "ff02::1", ICMP, 0x2000, 0, **news))

    def _send(self, host, kind, data, to_all=False):
        segment = host.segment
        if segment.is_ethernet:
            tag = VLAN + segment.number.to_bytes(2) if segment.number else b""
            destination = b"\xff" * 6 if to_all else self._mac
            self._services.ethernet.send([destination + host.link_address + tag + kind + data])
        else:
            ends = {"source_gid": str(gid(host.number)), "destination_gid": "ff12::1" if to_all else None}
            message = Message(self._qpns[segment], kind + bytes(2) + data, HOST_QPN, lid=host.number, **ends)
            self._services.infiniband.send([message])

    def _listen(self):
        ethernet, infiniband = self._services.ethernet.queues[0].near, self._services.infiniband.near
        while self._stop not in (ready := select.select([ethernet, infiniband, self._stop], [], [])[0]):
            try:
                if ethernet in ready:
                    self._on_frame(ethernet.recv(MESSAGE_MAX))
                if infiniband in ready:
                    self._on_message(infiniband.recv(MESSAGE_MAX))
            except (ConnectionError, FileNotFoundError):
                pass  # The dataplane that sent it has been stopped.
            except Exception as error:
                self.failure = error

    def _on_frame(self, frame):
        is_tagged = frame[12:14] == VLAN
        segment, rest = (vlan(int.from_bytes(frame[14:16])), frame[16:]) if is_tagged else (ETHERNET, frame[12:])
        self._mac = frame[6:12]
        self._on_packet(segment, None if frame[0] & 1 else int.from_bytes(frame[4:6]), rest[:2], rest[2:])

    def _on_message(self, record):
        _, qpn, _, _, lid, *_ = InfinibandWire.RECORD.unpack_from(record)
        data = record[InfinibandWire.RECORD.size :]
        if qpn not in self._qpns.values():
            self.find_links()
        for segment in [segment for segment, own in self._qpns.items() if own == qpn]:
            self._on_packet(segment, None if lid >= 0xC000 else lid, data[:2], data[4:])
        if qpn not in self._qpns.values() and data[:2] != ARP:
            self._on_connection(data)

    def _on_connection(self, data):
        """A message on a connection has no LID, so its host is known by the packet's destination."""
        for host in (each for each in self.hosts if each.offers_connected):
            if parse(data[4:]).destination in host.addresses:
                self._on_packet(host.segment, host.number, data[:2], data[4:])

    def _on_packet(self, segment, number, kind, data):
        hosts = [each for each in self.hosts if each.segment == segment and number in {None, each.number}]
        if segment in self.deaf:
            return
        if kind == ARP:
            self._on_arp(hosts, data)
        elif (packet := parse(data)) and packet.version == 6 and packet.kind in {SOLICITATION, ADVERTISEMENT}:
            self._on_discovery(hosts, packet)
        elif packet:
            self.arrivals.append(Arrival(segment, hosts[0] if number and hosts else None, packet))

    def _on_arp(self, hosts, arp):
        size = arp[4]
        sender, own, target = arp[8 : 8 + size], arp[8 + size : 12 + size], arp[12 + 2 * size : 16 + 2 * size]
        for host in (each for each in hosts if each.offers_connected):
            host.offered[str(ip_address(own))] = bool(sender[0] & 0x80)
        if arp[7] == 2 or own == target:
            self.claims.append((str(ip_address(own)), arp[7] == 2))
            return
        for host in _holders(hosts, target):
            self._send(host, ARP, arp_from(host, 2, target, sender, own))

    def _on_discovery(self, hosts, packet):
        target = packet.payload[:16]
        if packet.kind == ADVERTISEMENT:
            for host in (each for each in hosts if each.offers_connected and packet.payload[20:]):
                host.offered[str(ip_address(target))] = bool(packet.payload[20] & 0x80)
            self.claims.append((str(ip_address(target)), bool(packet.source_port & 0x4000)))
            return
        for host in _holders(hosts, target):
            answer = {"kind": ADVERTISEMENT, "ttl": 255, "payload": target + option_of(host, 2)}
            self.send(host, Packet(str(ip_address(target)), packet.source, ICMP, 0xE000, 0, **answer))


def _holders(hosts, address):
    return [each for each in hosts if str(ip_address(address)) in each.addresses and not each.is_silent]


def arp_from(host, operation, own, other, others_address):
    link = host.link_address
    header = struct.pack("!H2sBBH", 1 if host.segment.is_ethernet else 32, IPV4, len(link), 4, operation)
    return header + link + own + (other or bytes(len(link))) + others_address


def option_of(host, kind):
    return (
        bytes([kind, 1]) + host.link_address if host.segment.is_ethernet else bytes([kind, 3, 0, 0]) + host.link_address
    )
