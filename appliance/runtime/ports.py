"""Remembers the P_Key tables of the InfiniBand ports that are in use, since reading one takes the firmware long."""

import asyncio
from dataclasses import replace

from appliance.fabric import discovery
from appliance.fabric.port import Port


class Ports:
    def __init__(self) -> None:
        self._known: dict[int, Port] = {}  # by GUID, as each was when its table was read
        self._doubts = 0

    async def with_pkeys(self, port: Port) -> Port:
        """Returns the port with its P_Key table, which is read again only after `doubt` or a change of the port."""
        known = self._known.get(port.guid)
        if known and replace(port, pkeys=known.pkeys) == known:
            return known
        doubts = self._doubts
        port = await asyncio.to_thread(discovery.with_pkeys, port)
        if doubts == self._doubts:  # Otherwise the table may have changed while it was being read.
            self._known[port.guid] = port
        return port

    def doubt(self) -> None:
        """Forgets the tables. Call this after a port's event, and after any time in which one may have been missed."""
        self._known.clear()
        self._doubts += 1
