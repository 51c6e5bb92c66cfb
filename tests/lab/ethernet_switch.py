"""Runs a learning Ethernet switch for a pair of gateways. Guests connect with QEMU's `-netdev stream`.

We cannot use QEMU's own hub, because it stalls every port while one guest's NIC has no driver.
"""

import asyncio
import sys

QUEUED_BYTES = 1 << 20  # Once a port has this many bytes queued, further frames to it are dropped.


class EthernetSwitch:
    def __init__(self) -> None:
        self.ports: set[asyncio.StreamWriter] = set()
        self.learnt: dict[bytes, asyncio.StreamWriter] = {}

    def forward(self, source: asyncio.StreamWriter, frame: bytes) -> None:
        self.learnt[frame[6:12]] = source
        known = self.learnt.get(frame[:6])
        for port in ({known} if known in self.ports else self.ports) - {source}:
            if port.transport.get_write_buffer_size() < QUEUED_BYTES:
                port.write(len(frame).to_bytes(4) + frame)

    async def serve_guest(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self.ports.add(writer)
        try:
            while True:
                self.forward(writer, await reader.readexactly(int.from_bytes(await reader.readexactly(4))))
        except (asyncio.IncompleteReadError, ConnectionError):
            self.ports.remove(writer)


async def main(socket: str) -> None:
    await (await asyncio.start_unix_server(EthernetSwitch().serve_guest, socket)).serve_forever()


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1]))
