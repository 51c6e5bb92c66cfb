"""Checks that segments or fragments add up to the packet that they were made from."""

from scapy.layers.inet import IP, TCP

from tests.support.dataplane.packets import after_a_hop, checksums_are_right, parse, parsed, payload_of

CWR, ONLY_LAST, URG = 0x80, 0x09, 0x20  # FIN and PSH are only on the last piece.


def invariant_headers(data):
    """Returns the IP and TCP headers, with the fields that may differ between segments set to zero."""
    packet = parse(data)
    tcp = packet[TCP]
    tcp.remove_payload()
    tcp.seq = tcp.chksum = tcp.urgptr = 0
    tcp.flags &= ~(CWR | ONLY_LAST | URG)
    if packet.version == 4:
        packet.id = packet.len = packet.chksum = 0
    else:
        packet.plen = 0
    return bytes(packet)


def assert_segments_of(packet, pieces, mtu, is_classic_ecn=False):
    whole = after_a_hop(packet)
    original, headers, offset = parsed(whole), invariant_headers(whole), 0
    flags = int(original[TCP].flags)
    assert b"".join(map(payload_of, pieces)) == payload_of(whole)
    assert all(len(piece) == mtu for piece in pieces[:-1])
    assert len(pieces[-1]) <= mtu
    for number, data in enumerate(pieces):
        piece = parsed(data)
        assert checksums_are_right(data)
        assert invariant_headers(data) == headers
        assert piece[TCP].seq == (original[TCP].seq + offset) % 2**32
        assert piece[TCP].flags & CWR == (0 if is_classic_ecn and number > 0 else flags & CWR)
        assert piece[TCP].flags & ONLY_LAST == (flags & ONLY_LAST if number == len(pieces) - 1 else 0)
        is_urgent = bool(flags & URG) and (number == 0 or original[TCP].urgptr > offset)
        assert bool(piece[TCP].flags & URG) == is_urgent
        assert not is_urgent or piece[TCP].urgptr + offset == original[TCP].urgptr
        if piece.version == 4:
            assert (piece.id, piece.len) == ((original.id + number) % 2**16, len(data))
        else:
            assert piece.plen == len(data) - 40
        offset += len(payload_of(data))


def assert_fragments_of(packet, pieces, mtu):
    whole = after_a_hop(packet)
    original, payload = IP(whole), b""
    copied = [bytes(option) for option in original.options if option.copy_flag]
    for number, data in enumerate(pieces):
        piece = parsed(data)
        assert piece.len == len(data) <= mtu
        assert checksums_are_right(data)
        for field in "src", "dst", "id", "proto", "tos", "ttl":
            assert getattr(piece, field) == getattr(original, field)
        assert 8 * piece.frag == 8 * original.frag + len(payload)
        assert piece.flags == ("MF" if number < len(pieces) - 1 else original.flags)
        if number == 0:
            assert data[20 : 4 * piece.ihl] == whole[20 : 4 * original.ihl]
        else:
            assert [bytes(option) for option in piece.options if bytes(option) != b"\0"] == copied
        payload += data[4 * piece.ihl :]
    assert payload == whole[4 * original.ihl :]
