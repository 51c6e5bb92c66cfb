"""Fetches the peers' node descriptions, one at a time so that path queries and joins never queue behind them."""

import asyncio
from collections.abc import Container, Iterable
from contextlib import suppress
from dataclasses import dataclass

from appliance.config.scalars import Guid
from appliance.core.timers import now
from appliance.fabric.sa.nodes import NodeQuery, NodeRecord
from appliance.gateway.gateway import Gateway
from appliance.peers.peers import Peer
from appliance.policy.names import Described
from appliance.runtime.inquiries import Inquiries

_PAUSE = 0.01
_ROUND = 2.0
# UFM can be set to ignore these queries, and logs each one. So the pause after a silence doubles, up to an hour.
_AFTER_SILENCE, _LONGEST_AFTER_SILENCE = 30.0, 3600.0
# A host sets its description some time after its port comes up, so the first one that we read is soon stale.
_FIRST_LIFETIME = 120.0
_LONGEST_LIFETIME = 6 * 3600.0
_CATCH_UP_TIME = 3.0


@dataclass(frozen=True, slots=True)
class _Known:
    described: Described | None
    lifetime: float
    expires: float


class Descriptions:
    def __init__(self, inquiries: Inquiries) -> None:
        self._inquiries = inquiries
        self._known: dict[int, _Known] = {}
        self._after_silence = _AFTER_SILENCE

    def of(self, guid: int) -> str | None:
        known = self._known.get(guid)
        return known.described.text if known and known.described else None

    def all(self) -> list[Described]:
        return [known.described for _, known in sorted(self._known.items()) if known.described]

    async def fetch_missing(self, gateway: Gateway) -> None:
        """Fetches the descriptions that have not been asked for yet, also those of peers that were only heard."""
        await self._catch_up(peer for peer in gateway.peers.by_mac.values() if peer.address.guid not in self._known)

    async def fetch_oldest(self, gateway: Gateway) -> None:
        """Fetches descriptions again, since a host may have been renamed."""
        fetched = {guid: known.expires - known.lifetime for guid, known in self._known.items()}
        peers = (peer for peer in gateway.peers.by_mac.values() if peer.address.guid in fetched)
        await self._catch_up(sorted(peers, key=lambda peer: fetched[peer.address.guid]))

    async def fetch_again(self, gateway: Gateway, guids: Container[int]) -> None:
        await self._catch_up(peer for peer in gateway.peers.by_mac.values() if peer.address.guid in guids)

    async def _catch_up(self, peers: Iterable[Peer]) -> None:
        """A command is waiting, so this stops after a few seconds."""
        with suppress(TimeoutError):
            async with asyncio.timeout(_CATCH_UP_TIME):
                for peer in list(peers):
                    await self._fetch(peer)

    async def keep_fresh(self, gateway: Gateway) -> None:
        while True:
            await asyncio.sleep(_ROUND)
            peers = {peer.address.guid: peer for peer in gateway.peers.by_mac.values()}
            self._known = {guid: known for guid, known in self._known.items() if guid in peers}
            time = now()
            stale = [guid for guid, known in self._known.items() if known.expires <= time]
            try:
                for guid in [*(peers.keys() - self._known.keys()), *stale]:
                    # A peer that has a path is a real port, and shows that the SA has been answering.
                    if peers[guid].sent:
                        await self._fetch(peers[guid])
            except TimeoutError:
                await asyncio.sleep(self._after_silence)
                self._after_silence = min(2 * self._after_silence, _LONGEST_AFTER_SILENCE)

    async def _fetch(self, peer: Peer) -> None:
        guid, own = peer.address.guid, peer.link.paths.port_of(peer.address.gid) or peer.link.bond.primary
        if own is None or own.subnet is None:
            return
        record = await self._inquiries.ask(own.subnet.port, NodeQuery(guid), NodeRecord)
        old, self._after_silence = self._known.get(guid), _AFTER_SILENCE
        described = old.described if old else None
        if record and record.port_guid == guid:
            described = (
                Described(Guid(guid), record.node_guid or guid, record.description) if record.description else None
            )
        lifetime = min(8 * old.lifetime, _LONGEST_LIFETIME) if old and old.described == described else _FIRST_LIFETIME
        self._known[guid] = _Known(described, lifetime, now() + lifetime)
        await asyncio.sleep(_PAUSE)
