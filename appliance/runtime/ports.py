"""Remembers the InfiniBand ports and their P_Key tables, since reading them takes many commands to the firmware."""

import asyncio
from dataclasses import replace

from appliance.fabric import discovery
from appliance.fabric.port import Port


class Ports:
    def __init__(self) -> None:
        self._known: dict[int, Port] = {}  # by GUID, as each was when its table was read
        self._doubts = 0
        self._all: list[Port] | None = None

    async def all(self) -> list[Port]:
        """Returns all ports. They are read once in each reconcile, and again only after `doubt`."""
        if self._all is not None:
            return self._all
        doubts, ports = self._doubts, await asyncio.to_thread(discovery.read_ports)
        if doubts == self._doubts:
            self._all = ports
        return ports

    def on_reconcile(self) -> None:
        self._all = None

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
        """Forgets everything. Call this after a port's event, and after any time in which one may have been missed."""
        self._all = None
        self._known.clear()
        self._doubts += 1
