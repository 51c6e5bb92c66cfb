"""Defines what one relay sends to another. Each connection carries the flows of the relay that opened it."""

import struct
from enum import IntEnum

HEADER = struct.Struct("!BH")  # the kind, and the length of what follows
# The receiver answers at intervals with the time in the last COMPLETE frame that it has carried out, or with 0.
TIME = struct.Struct("!d")


class Kind(IntEnum):
    """A receiver skips the kinds that it does not know, so later releases can add some."""

    FLOWS = 1  # records of flows
    AFRESH = 2  # The sender is a master, and the receiver may have missed the end of some flows.
    INCOMPLETE = 3  # The sender is a master, and has more flows to send.
    COMPLETE = 4  # The sender is a master, and has sent all the flows that it had at the time that follows.
    ZONES = 5  # the name of the VRF in each of the sender's zones, in JSON
    AGAIN = 6  # The sender has dropped some of the receiver's flows, and now has the VRF for them.


def frame(kind: Kind, body: bytes = b"") -> bytes:
    return HEADER.pack(kind, len(body)) + body
