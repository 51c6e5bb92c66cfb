"""Sends and receives MADs on the event loop. Each port has one MAD device, which its links share."""

import asyncio
import errno
from collections import Counter
from collections.abc import Callable, Collection

from appliance.core.logs import log
from appliance.fabric.mad import MadClass, Remote
from appliance.fabric.port import Port
from appliance.fabric.umad import Received, Umad

_MADS_PER_TURN = 32
_SEND_TRIES = 5
_RESEND_DELAY = 0.005


class Mads:
    def __init__(self, counters: Counter[str]) -> None:
        self.on_received: Callable[[Received], None] | None = None
        self._counters = counters
        self._devices: dict[int, Umad] = {}

    def open(self, port: Port) -> None:
        if port.guid not in self._devices:
            device = self._devices[port.guid] = Umad(port)
            asyncio.get_running_loop().add_reader(device.fileno(), self._read, port.guid)

    def close_all_but(self, guids: Collection[int]) -> None:
        for guid in self._devices.keys() - guids:
            self._close(guid)

    def send(self, mad_class: MadClass, remote: Remote, mad: bytes, tries: int = _SEND_TRIES) -> None:
        """Sends a MAD. A failure is only counted, because the protocols repeat a MAD that is lost."""
        device = self._devices.get(remote.port_guid)
        try:
            if device is None:
                raise OSError(errno.ENODEV, "the port is closed")
            device.send(mad_class, remote, mad)
        except OSError as error:
            # The kernel refuses a transaction ID while an earlier MAD with it is still on its way out.
            if error.errno == errno.EINVAL and tries > 1:
                asyncio.get_running_loop().call_later(_RESEND_DELAY, self.send, mad_class, remote, mad, tries - 1)
            else:
                self._counters["mads_unsent"] += 1
        else:
            self._counters["mads_sent"] += 1

    def _close(self, guid: int) -> None:
        device = self._devices.pop(guid)
        asyncio.get_running_loop().remove_reader(device.fileno())
        device.close()

    def _read(self, guid: int) -> None:
        for _ in range(_MADS_PER_TURN):
            try:
                received = self._devices[guid].receive()
            except OSError as error:
                log.warning("a MAD device failed, and will be reopened", guid=f"{guid:#018x}", reason=error.strerror)
                self._close(guid)
                return
            if received is None:
                return
            self._counters["mads_received"] += 1
            if self.on_received:
                self.on_received(received)
