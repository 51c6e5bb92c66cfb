"""Joins several gateways to one Ethernet and one fabric, with their VLANs and partitions, and to hosts.

The hosts speak ARP and ND as Linux does.
The test process runs the switch in a thread. A host keeps the gateway that last gave it a link address, by unicast or
by broadcast, for each address that it has asked for.
"""

import os
import select
import threading
from collections import defaultdict
from ipaddress import ip_address

from tests.support.daemon.fabric import gid
from tests.support.dataplane.wires import MESSAGE_MAX, InfinibandWire, Message
from tests.support.stack.network import (
    ADVERTISEMENT,
    ARP,
    ETHERNET,
    HOST_QPN,
    IPV6,
    SOLICITATION,
    VLAN,
    Host,
    arp_from,
    option_of,
    vlan,
)
from tests.support.stack.packets import ICMP, Packet, parse

_MULTICAST_LIDS = 0xC000


class Switch:
    def __init__(self, members):
        self.members = members
        self.hosts = {}  # by segment and number
        self.routers = defaultdict(dict)  # the gateway that each host uses, by address and host
        self.answers = defaultdict(set)  # the gateways that have answered, by address and host
        self.apart = set()  # On these segments, the gateways do not hear each other.
        self.unheard = set()  # In these pairs of a gateway and a host, the host does not hear the gateway.
        self.failure = None
        self._holders = {}
        self._stop = os.eventfd(0)
        self._thread = threading.Thread(target=self._listen)
        self._thread.start()

    def close(self):
        os.eventfd_write(self._stop, 1)
        self._thread.join()
        os.close(self._stop)

    def host(self, segment, number, *addresses):
        host = self.hosts[segment, number] = Host(segment, addresses, number)
        self._holders |= {(segment, ip_address(each).packed): host for each in addresses}
        return host

    def ask(self, host, address):
        """Makes the host ask everyone who has the address."""
        target = ip_address(address)
        self.routers[address].setdefault(host, None)
        if target.version == 4:
            self.broadcast(host, ARP, arp_from(host, 1, ip_address(host[4]).packed, None, target.packed))
        else:
            group = str(ip_address(int(ip_address("ff02::1:ff00:0")) | int(target) % 2**24))
            asking = {"kind": SOLICITATION, "ttl": 255, "payload": target.packed + option_of(host, 1)}
            self.broadcast(host, IPV6, bytes(Packet(host[6], group, ICMP, 0, 0, **asking)))

    def broadcast(self, host, kind, data, mac=b"\xff" * 6):
        for member in self.members:
            self.send(host, member, kind, data, mac)

    def send(self, host, member, kind, data, group_mac=None):
        if not self._passes(member, host.segment):
            return
        if host.segment.is_ethernet:
            tag = VLAN + host.segment.number.to_bytes(2) if host.segment.number else b""
            member.ethernet.send([(group_mac or member.mac) + host.link_address + tag + kind + data])
        elif qpn := member.qpns.get(host.segment):
            self._deliver(member, qpn, kind + bytes(2) + data, (host.number, HOST_QPN), bool(group_mac))

    @staticmethod
    def _passes(member, segment):
        return member.is_on and not member.is_cut_off(segment)

    @staticmethod
    def _deliver(member, qpn, data, source, is_to_all):
        ends = {"source_gid": str(gid(source[0])), "destination_gid": "ff12::1" if is_to_all else None}
        member.infiniband.send([Message(qpn, data, source[1], lid=source[0], **ends)])

    def _listen(self):
        wires = {each.ethernet.queues[0].near: (each, self._on_frame) for each in self.members}
        wires |= {each.infiniband.near: (each, self._on_message) for each in self.members}
        while self._stop not in (ready := select.select([*wires, self._stop], [], [])[0]):
            try:
                for wire in ready:
                    member, handle = wires[wire]
                    handle(member, wire.recv(MESSAGE_MAX))
            except Exception as error:
                self.failure = error

    def _others(self, member, segment):
        others = (each for each in self.members if each is not member and self._passes(each, segment))
        return () if segment in self.apart else others

    def _on_frame(self, member, frame):
        is_tagged = frame[12:14] == VLAN
        segment, rest = (vlan(int.from_bytes(frame[14:16]) % 4096), frame[16:]) if is_tagged else (ETHERNET, frame[12:])
        if not self._passes(member, segment):
            return
        member.mac, is_to_all = frame[6:12], frame[0] & 1
        for other in self._others(member, segment):
            if is_to_all or frame[:6] == other.mac:
                other.ethernet.send([frame])
        host = self.hosts.get((segment, int.from_bytes(frame[4:6])))
        if is_to_all or (host and host.link_address == frame[:6]):
            self._on_packet(member, segment, None if is_to_all else host, rest[:2], rest[2:])

    def _on_message(self, member, record):
        _, qpn, remote_qpn, _, lid, *_ = InfinibandWire.RECORD.unpack_from(record)
        data, is_to_all = record[InfinibandWire.RECORD.size :], lid >= _MULTICAST_LIDS
        if not (member.is_on and (segment := member.segment_of(qpn)) and self._passes(member, segment)):
            return
        for other in self._others(member, segment):
            if segment in other.qpns and (is_to_all or lid == other.lid):
                self._deliver(
                    other, other.qpns[segment] if is_to_all else remote_qpn, data, (member.lid, qpn), is_to_all
                )
        if (host := self.hosts.get((segment, lid))) or is_to_all:
            self._on_packet(member, segment, host, data[:2], data[4:])

    def _on_packet(self, member, segment, host, kind, data):
        """`host` is None if the packet is for all."""
        if kind == ARP:
            size = data[4]
            sender, own, target = data[8 : 8 + size], data[8 + size : 12 + size], data[12 + 2 * size : 16 + 2 * size]
            self._learn(member, segment, host, own, is_answer=data[7] == 2)
            if data[7] == 1 and (holder := self._holder(member, segment, target)):
                self.send(holder, member, ARP, arp_from(holder, 2, target, sender, own))
        elif kind == IPV6 and (packet := parse(data)) and packet.protocol == ICMP:
            target = packet.payload[:16]
            if packet.kind == ADVERTISEMENT:
                self._learn(member, segment, host, target, is_answer=bool(packet.source_port & 0x4000))
            elif packet.kind == SOLICITATION and (holder := self._holder(member, segment, target)):
                answer = {"kind": ADVERTISEMENT, "ttl": 255, "payload": target + option_of(holder, 2)}
                self.send(holder, member, IPV6, bytes(Packet(holder[6], packet.source, ICMP, 0xE000, 0, **answer)))

    def _holder(self, member, segment, address):
        holder = self._holders.get((segment, address))
        return None if (member, holder) in self.unheard else holder

    def _learn(self, member, segment, host, packed, is_answer):
        routers = self.routers.get(address := str(ip_address(packed)), {})
        for each in [host] if host else list(routers):
            if each in routers and each.segment == segment:
                routers[each] = member
                if is_answer:
                    self.answers[address, each].add(member)
