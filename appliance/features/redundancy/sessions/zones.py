"""Follows which conntrack zone belongs to which VRF.

A VRF's zone is the number of its routing table. That differs between gateways, and a later VRF may get it again. So the
relay hears of VRFs from Linux itself, and does so before it handles any flow.
"""

import struct
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress

from pyroute2.netlink.exceptions import NetlinkDumpInterrupted

from appliance.linux import rtnetlink
from appliance.linux.rtnetlink import attributes
from appliance.linux.vrfs import TABLES

_NEW_LINK, _DELETE_LINK, _GET_LINK, _LINK_NEWS = 16, 17, 18, 1
_LINK = struct.Struct("=4xi8x")  # ifinfomsg, of which we use only the interface index
_NAME, _INFO, _KIND, _DATA, _TABLE = 3, 18, 1, 2, 1

type Vrfs = Mapping[int, tuple[int, str]]  # the zone and the name of each, by its interface index


class Zones:
    def __init__(self) -> None:
        self.by_name: dict[str, int] = {}  # The partners' flows go into these zones.
        self.named: dict[int, str] = {}  # Our flows are sent from these.
        self._present: dict[int, tuple[int, str]] = {}
        self._is_stale = True
        self._news = rtnetlink.Subscription(_LINK_NEWS, Counter(), self._on_loss)
        self.adopt(self.catch_up())

    def _on_loss(self) -> None:
        self._is_stale = True

    def catch_up(self) -> Vrfs:
        """Takes in what Linux has reported, and returns the VRFs that exist."""
        earlier = self._present
        while (data := self._news.receive()) is not None:
            for message in rtnetlink.messages(data):
                self._note(message.body, message.kind == _DELETE_LINK)
        while self._is_stale:
            with suppress(NetlinkDumpInterrupted):
                self._present = {}
                for body in rtnetlink.dump(_GET_LINK, bytes(_LINK.size)):
                    self._note(body, is_gone=False)
                self._is_stale = False
        if self._present is not earlier:
            self.by_name = {name: zone for zone, name in self._present.values()}
            kept = (each for index, each in earlier.items() if self._present.get(index) == each)
            self.named = {zone: name for zone, name in kept if zone in self.named}
        return self._present

    def _note(self, body: bytes, is_gone: bool) -> None:
        [index], found = _LINK.unpack_from(body), attributes(body, _LINK.size)
        info = attributes(found.get(_INFO, b""))
        if is_gone and index in self._present:
            self._present = {other: each for other, each in self._present.items() if other != index}
        elif not is_gone and info.get(_KIND) == b"vrf\0":
            [zone] = struct.unpack("=I", attributes(info[_DATA])[_TABLE])
            if zone in TABLES and self._present.get(index) != (vrf := (zone, found[_NAME].rstrip(b"\0").decode())):
                self._present = self._present | {index: vrf}

    def adopt(self, vrfs: Vrfs) -> None:
        """Starts to send the flows of these VRFs. Call it once all older news of their zones has been handled."""
        present = self.catch_up()
        self.named = dict(each for index, each in vrfs.items() if present.get(index) == each)
