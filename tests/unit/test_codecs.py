"""Tests the wire formats against bytes that were written out from the layouts in Linux's and rdma-core's headers."""

import struct
from contextlib import suppress
from dataclasses import fields, replace
from ipaddress import ip_address

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from appliance.core.addresses import Gid, LinkAddress
from appliance.fabric import umad
from appliance.fabric.cm import messages
from appliance.fabric.layout import Malformed
from appliance.fabric.mad import Header, Path, Remote
from appliance.fabric.sa import records
from tests.support.daemon.fabric import PORT, gid

GID_1, GID_3 = "fe800000000000000200000000000101", "fe800000000000000200000000000103"
GROUP = records.MemberRecord(qkey=0xB1B, mlid=0xC000, mtu=4, rate=3, pkey=0xFFFF, sl=1, traffic_class=2, flow_label=5)


def placed(size, pieces):
    data = bytearray(size)
    for offset, digits in pieces.items():
        piece = bytes.fromhex(digits)
        data[offset : offset + len(piece)] = piece
    return bytes(data)


@pytest.mark.parametrize(
    ("query", "method", "attribute", "mask", "record"),
    [
        (
            records.join_broadcast(gid(1), 0xFFFF),
            "02", "0038", "010083",
            {0: "ff12401bffff000000000000ffffffff", 16: GID_1, 40: "ffff", 48: "01"},
        ),
        (
            records.join(Gid("ff12:601b:ffff::1"), gid(1), records.JoinState.SEND_ONLY, GROUP),
            "02", "0038", "0173f7",
            {0: "ff12601bffff", 15: "01", 16: GID_1, 32: "00000b1b 0000 84 02 ffff 83 00 10000500 04"},
        ),
        (
            records.leave(Gid("ff12:601b:ffff::1"), gid(1), records.JoinState.FULL),
            "15", "0038", "010003",
            {0: "ff12601bffff", 15: "01", 16: GID_1, 48: "01"},
        ),
        (records.find_path(gid(3), gid(1), GROUP), "01", "0035", "003c0c", {8: GID_3, 24: GID_1, 48: "02 81 ffff"}),
    ],
)  # fmt: skip
def test_sa_queries(query, method, attribute, mask, record):
    header = {0: f"010302{method}", 12: "00000007", 16: attribute, 53: mask}
    assert query.pack(7) == placed(256, header | {56 + offset: digits for offset, digits in record.items()})


def test_selectors_are_stripped_from_a_path():
    path = records.PathRecord.unpack(placed(64, {8: GID_3, 40: "0003 0001", 49: "80 ffff 0002 85 87 92"}))
    assert (path.dgid, path.dlid, path.slid, path.sl) == (gid(3), 3, 1, 2)
    assert (path.ip_mtu, path.rate, path.lifetime) == (4092, 7, 18)
    assert path.path_from(replace(PORT, rate_gbps=56)) == Path(dlid=3, sl=2, rate=7)
    assert replace(path, hop_limit=1).path_from(PORT).dgid == gid(3)
    assert path.path_from(replace(PORT, needs_grh=True)).dgid == gid(3)
    assert replace(path, slid=7).path_from(replace(PORT, lmc=2)).path_bits == 3


@pytest.mark.parametrize(
    ("attribute", "pieces", "message"),
    [
        (
            "0010",
            {
                0: "00000009", 8: "1000000000000048 0200000000000103", 32: "000123", 43: "a0 000456 a7 ffff 52 f8",
                52: "0003 0001", 56: GID_3, 72: GID_1, 88: "00005007 02 01 38 98", 140: "00000050 0000fff4",
            },
            messages.Req(
                local_id=9, service_id=messages.SERVICE_ID | 0x48, ca_guid=0x0200000000000103, qpn=0x123,
                remote_cm_timeout=20, psn=0x456, local_cm_timeout=20, retry_count=7, pkey=0xFFFF, path_mtu=5,
                rnr_retry=2, max_cm_retries=15, srq=1, local_lid=3, remote_lid=1, local_gid=gid(3), remote_gid=gid(1),
                flow_label=5, rate=7, traffic_class=2, hop_limit=1, sl=3, subnet_local=1, ack_timeout=19,
                ud_qpn=0x50, receive_mtu=65524,
            ),
        ),
        (
            "0013",
            {0: "00000001 00000002", 12: "000123", 20: "abcdef", 26: "78 d0 0200000000000103 00000050 00001000"},
            messages.Rep(
                local_id=1, remote_id=2, qpn=0x123, psn=0xABCDEF, ack_delay=15, rnr_retry=6, srq=1,
                ca_guid=0x0200000000000103, ud_qpn=0x50, receive_mtu=4096,
            ),
        ),
        (
            "0012",
            {0: "00000001 00000000 80 10 0004 0200000000000101"},
            messages.Rej(local_id=1, subject=2, info_length=8, reason=4, ca_guid=0x0200000000000101),
        ),
        ("0011", {4: "00000002 40 c0"}, messages.Mra(remote_id=2, subject=1, service_timeout=24)),
        ("0014", {4: "00000002 00000048 0000fff4"}, messages.Rtu(remote_id=2, ud_qpn=0x48, receive_mtu=65524)),
        ("0015", {0: "00000001 00000002 000123"}, messages.Dreq(local_id=1, remote_id=2, remote_qpn=0x123)),
        ("0016", {0: "00000001 00000002"}, messages.Drep(local_id=1, remote_id=2)),
    ],
)  # fmt: skip
def test_cm_messages(attribute, pieces, message):
    mad = placed(24, {0: "01070203", 15: "07", 16: attribute}) + placed(232, pieces)
    assert message.to_mad(7) == mad
    assert messages.from_mad(mad) == (message, 7)


@pytest.mark.parametrize(
    "layout", [Header, records.PathRecord, records.MemberRecord, messages.Req, *messages.Reply.__subclasses__()]
)
@settings(max_examples=20)
@given(data=st.data())
def test_no_two_fields_overlap(layout, data):
    places = {each.name: each.metadata["place"] for each in fields(layout)}
    value = layout(**{name: kind(data.draw(st.integers(0, 2**bits - 1))) for name, (_, bits, kind) in places.items()})
    assert layout.unpack(value.pack()) == value


def test_a_value_that_does_not_fit_is_not_truncated():
    with pytest.raises(ValueError, match="qpn"):
        messages.Rep(qpn=1 << 24).pack()


@given(st.sampled_from([b"", messages.Req().to_mad(0)[:17], messages.Req().to_mad(0)[:24]]), st.binary(max_size=240))
def test_junk_is_malformed_and_nothing_worse(start, rest):
    with suppress(Malformed):
        messages.from_mad(start + rest)


@pytest.mark.parametrize(
    ("lifetime", "delay", "code"), [(18, 15, 19), (18, 18, 20), (18, 19, 20), (10, 16, 16), (40, 0, 31)]
)
def test_ack_timeout(lifetime, delay, code):
    assert messages.ack_timeout(lifetime, delay) == code


@pytest.mark.parametrize(
    ("group", "mgid"),
    [("239.255.0.1", "ff12:401b:8001::fff:1"), ("ff05::1:ff00:5", "ff12:601b:8001::1:ff00:5")],
)
def test_mgids(group, mgid):
    assert records.mgid_for(ip_address(group), 1) == Gid(mgid)


def test_link_address():
    text = bytes.fromhex("80000048" + GID_1).hex(":")
    assert LinkAddress.parse(text) == LinkAddress(0x48, gid(1), offers_connected=True)
    assert str(LinkAddress.parse(text)) == text


def test_umad_buffer():
    remote = Remote(PORT.guid, 5, Path(0x102, 3, 0, 1, gid(3), traffic_class=8, flow_label=9, hop_limit=2))
    address = {20: "00000001 80010000 0102 03 01 01 00 02 08", 36: GID_3, 52: "00000009"}
    buffer = placed(64, address | {56: struct.pack("=H", 5).hex()}) + b"mad"
    assert umad.pack_buffer(remote, b"mad") == buffer
    assert umad.unpack_buffer(buffer, PORT.guid) == (remote, b"mad")
    timed_out = buffer[:4] + struct.pack("=I", 110) + buffer[8:]
    assert umad.unpack_buffer(timed_out, PORT.guid) is None
