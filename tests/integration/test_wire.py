"""Uses tshark as an independent decoder to check the fields of each kind of packet that the gateway sends."""

import pytest

from tests.lab.capture import UD_SEND
from tests.lab.topology import CONNECTED, ENHANCED, ETHERNET, GATEWAY_INFINIBAND
from tests.lab.waiting import wait_until

GATEWAY = GATEWAY_INFINIBAND
BROADCAST = "ff12:401b:ffff::ffff:ffff"
GET, SET, SEND, DELETE = 0x01, 0x02, 0x03, 0x15
REQ, REJ, REP, RTU, DREQ, DREP = 0x10, 0x12, 0x13, 0x14, 0x15, 0x16
RECEIVE_MTU = 65524


class Wire:
    """Searches the fabric's capture for packets that the gateway has sent or received."""

    def __init__(self, gateway, hosts, fabric):
        self.fabric = fabric
        self.lid = hosts.lid(GATEWAY)
        self.link_address = gateway.link("ib0")["link_address"].replace(":", "")
        self.qpn = int(self.link_address[2:8], 16)

    def sent(self, which, *fields):
        return self.await_packets(f"infiniband.lrh.slid == {self.lid} && {which}", fields)

    def received(self, which, *fields):
        return self.await_packets(f"infiniband.lrh.dlid == {self.lid} && {which}", fields)

    def await_packets(self, display_filter, fields):
        return wait_until(lambda: self.fabric.packets(display_filter, *fields), f"a packet with {display_filter}", 60)

    def expect(self, which, expected):
        """Checks that the gateway has sent packets that match `which`, and that they all have the expected values."""
        for complaint, *values in self.sent(which, "_ws.malformed", *expected):
            assert not complaint
            found = {
                field: int(value, 0) if value and isinstance(wanted, int) else value
                for (field, wanted), value in zip(expected.items(), values, strict=True)
            }
            assert found == expected, which


@pytest.fixture
def wire(cold, gateway, hosts, fabric):
    return Wire(gateway, hosts, fabric)


def under(prefix, **fields):
    return {f"infiniband.{prefix}.{name}": value for name, value in fields.items()}


def mad(management_class, method):
    header = under("mad", baseversion=1, mgmtclass=management_class, classversion=2, method=method, status=0)
    return header | under("bth", destqp=1) | under("deth", q_key=0x80010000)


def sa(method, mask):
    return mad(0x03, method) | under("sa", componentmask=mask)


def cm(attribute):
    return f"infiniband.mad.mgmtclass == 7 && infiniband.mad.attributeid == {attribute}"


def group(mgid, method):
    return f"infiniband.mcmemberrecord.mgid == {mgid} && infiniband.mad.method == {method}"


def test_sa_requests(wire, gateway, hosts):
    member = under("mcmemberrecord", portgid=GATEWAY.gid, p_key=0xFFFF)
    like_broadcast = under("mcmemberrecord", q_key=0x0B1B, mtuselector=2, mtu=4, rateselector=2, rate=3, sl=0)
    full, send_only = under("mcmemberrecord", joinstate=1), under("mcmemberrecord", joinstate=4)

    wire.expect(group(BROADCAST, SET), sa(SET, 0x10083) | member | full)
    wire.expect(group("ff12:601b:ffff::1:ff00:1", SET), sa(SET, 0x173F7) | member | like_broadcast | full)

    assert hosts.ping(ETHERNET, ENHANCED.ipv6).status == 0
    wire.expect(group("ff12:601b:ffff::1:ff00:13", SET), sa(SET, 0x173F7) | member | like_broadcast | send_only)
    path = under("pathrecord", sgid=GATEWAY.gid, p_key=0xFFFF, numbpath=1)
    wire.expect(f"infiniband.pathrecord.dgid == {ENHANCED.gid}", mad(0x03, GET) | path)

    solicited = "ff12:601b:ffff::1:ff00:77"
    gateway.apply(gateway.first_config.replace('"2001:db8:b::1/64"', '"2001:db8:b::1/64", "2001:db8:b::77/64"'))
    wire.expect(group(solicited, SET), member | full)
    gateway.restore_config()
    wire.expect(group(solicited, DELETE), sa(DELETE, 0x10003) | under("mcmemberrecord", portgid=GATEWAY.gid) | full)


def test_arp_and_neighbour_discovery(wire, hosts):
    assert wire.link_address == f"80{wire.qpn:06x}fe80{0:012x}{GATEWAY.guid[2:]}"
    datagram = under("bth", opcode=UD_SEND) | under("deth", q_key=0x0B1B)

    # First the gateway resolves a host.
    assert hosts.ping(ETHERNET, ENHANCED.ipv4).status == 0
    assert hosts.ping(ETHERNET, ENHANCED.ipv6).status == 0
    arp = datagram | {"arp.hw.type": 32, "arp.proto.type": 0x0800, "arp.hw.size": 20, "arp.proto.size": 4}
    arp |= {"arp.src.hw": wire.link_address, "arp.src.proto_ipv4": GATEWAY.ipv4}
    wire.expect(
        f"arp.opcode == 1 && arp.dst.proto_ipv4 == {ENHANCED.ipv4} && infiniband.bth.destqp == 0xffffff",
        arp | under("grh", dgid=BROADCAST),
    )
    nd = datagram | {"ipv6.hlim": 255, "icmpv6.checksum.status": 1}
    nd |= {"icmpv6.opt.length": 3, "icmpv6.opt.linkaddr": f"0000{wire.link_address}"}
    wire.expect(
        f"icmpv6.nd.ns.target_address == {ENHANCED.ipv6} && ipv6.dst == ff02::1:ff00:13",
        nd | {"icmpv6.opt.type": 1} | under("grh", dgid="ff12:601b:ffff::1:ff00:13"),
    )

    # Then a host resolves the gateway. The answer is a datagram, even for a host in connected mode.
    assert hosts.ping(CONNECTED, GATEWAY.ipv4).status == 0
    assert hosts.ping(CONNECTED, GATEWAY.ipv6).status == 0
    asker = hosts.link_address(CONNECTED)
    unicast = under("bth", destqp=int(asker[2:8], 16)) | under("lrh", dlid=hosts.lid(CONNECTED))
    wire.expect(f"arp.opcode == 2 && arp.dst.proto_ipv4 == {CONNECTED.ipv4}", arp | unicast | {"arp.dst.hw": asker})
    wire.expect(
        f"icmpv6.nd.na.target_address == {GATEWAY.ipv6} && ipv6.dst == {CONNECTED.ipv6} && icmpv6.opt",
        nd | unicast | {"icmpv6.opt.type": 2, "icmpv6.nd.na.flag.r": "True", "icmpv6.nd.na.flag.s": "True"},
    )


def test_cm_messages(wire, gateway, hosts):
    host_lid, host_qpn = hosts.lid(CONNECTED), int(hosts.link_address(CONNECTED)[2:8], 16)
    to_host = mad(0x07, SEND) | under("lrh", dlid=host_lid)
    offer = f"00{wire.qpn:06x}{RECEIVE_MTU:08x}"

    # The jumbo echo request makes the gateway open a connection, and the reply makes the host open its own.
    assert hosts.ping(ETHERNET, CONNECTED.ipv4, 9000).status == 0
    wire.expect(
        cm(REQ),
        to_host
        | under("cm.req", serviceid=0x10 << 56 | host_qpn, localcaguid=int(GATEWAY.guid, 16), transpsvctype=0)
        | under("cm.req", pkey=0xFFFF, pppmtu=5, retrcount=7, rnrretrcount=0, srq=1)
        | under("cm.req", prim_locallid=wire.lid, prim_remotelid=host_lid)
        | under("cm.req", prim_localgid=GATEWAY.gid, prim_remotegid=CONNECTED.gid),
    )
    *_, (our_id, private) = wire.sent(cm(REQ), "infiniband.cm.req", "infiniband.cm.req.private")
    assert private.startswith(offer)
    *_, (their_id, their_qpn) = wire.received(cm(REP), "infiniband.cm.rep", "infiniband.cm.rep.localqpn")
    wire.expect(cm(RTU), to_host | under("cm.rtu", localcommid=our_id, remotecommid=their_id))

    *_, (asking_id,) = wire.received(cm(REQ), "infiniband.cm.req")
    wire.expect(cm(REP), to_host | under("cm.rep", remotecommid=asking_id, localcaguid=int(GATEWAY.guid, 16), srq=1))
    fields = ("infiniband.cm.rep", "infiniband.cm.rep.rnrretrcount", "infiniband.cm.rep.private")
    *_, (answering_id, rnr_retries, private) = wire.sent(cm(REP), *fields)
    assert private.startswith(offer)
    assert 0 < int(rnr_retries, 0) < 7

    gateway.apply(gateway.first_config + "connections: {idle_timeout: 1}\n")
    closing = under("cm.dreq", localcommid=our_id, remotecommid=their_id) | under(
        "cm.req", remoteqpneecn=int(their_qpn, 0)
    )
    wire.expect(f"{cm(DREQ)} && infiniband.cm.dreq.localcommid == {our_id}", to_host | closing)

    # A change of mode makes the host close its own connection.
    mode = f"/sys/class/net/{CONNECTED.interface}/mode"
    hosts.run(CONNECTED, f"sh -c 'echo datagram >{mode}; echo connected >{mode}'")
    wire.expect(
        f"{cm(DREP)} && infiniband.cm.drsp.remotecommid == {asking_id}",
        to_host | under("cm.drsp", localcommid=answering_id),
    )


def test_an_unanswered_request_is_cancelled(wire, lab, gateway, hosts):
    assert hosts.ping(ETHERNET, CONNECTED.ipv4).status == 0
    lab.link("freeze", CONNECTED.port)
    try:
        hosts.ping(ETHERNET, CONNECTED.ipv4, 9000, patience=1)
        (our_id,), *_ = wire.sent(cm(REQ), "infiniband.cm.req")
        cancel = f"{cm(REJ)} && infiniband.cm.rej.localcommid == {our_id}"
        wire.expect(cancel, mad(0x07, SEND) | under("cm.rej", remotecommid=0, msgrej=2, reason=4, rejinfolen=8))
        assert all(ari.startswith(GATEWAY.guid[2:]) for (ari,) in wire.sent(cancel, "infiniband.cm.rej.ari"))
    finally:
        lab.link("thaw", CONNECTED.port)
    wait_until(lambda: gateway.peer(CONNECTED)["mtu"] >= 9000, "the back-off to end", timeout=300)
