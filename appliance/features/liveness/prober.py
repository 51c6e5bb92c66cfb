"""Keeps an ear on every twin, and builds the probes that are sent there."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from ipaddress import IPv4Address

from appliance.core.addresses import IPAddress, IPInterface
from appliance.features.liveness.ear import Ear, Heard
from appliance.gateway.gateway import Gateway
from appliance.linux import solicit
from appliance.linux.announce import announcement
from appliance.linux.mirror import AddressState, NeighbourKey


class Prober:
    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway
        self._ears: dict[str, Ear] = {}

    def close(self) -> None:
        for ear in self._ears.values():
            ear.close()

    def own_addresses(self, twin: str) -> dict[IPInterface, AddressState]:
        """Returns the twin's addresses that come from the config. Others may be meant to exist twice."""
        link, present = self._gateway.find(twin), self._gateway.mirror.addresses.get(twin, {})
        own, virtual = self._gateway.runtime.own_addresses.get(twin, ()), link.virtual if link else ()
        return {each: state for each, state in present.items() if each in own or each.ip in virtual}

    def listen(self) -> Iterator[tuple[str, Heard]]:
        """Yields what each twin has heard since the last call."""
        indexes = {name: index for index, name in self._gateway.mirror.twins.items()}
        for name in [name for name, ear in self._ears.items() if indexes.get(name) != ear.index]:
            self._ears.pop(name).close()
        for name, index in indexes.items():
            with suppress(OSError):  # The twin has just gone.
                ear = self._ears[name] = self._ears.get(name) or Ear(name, index)
                ear.listen_for({each.ip for each in self.own_addresses(name)})
                yield from ((name, each) for each in ear.read())

    def ask(self, key: NeighbourKey, is_to_all: bool = False) -> None:
        """Asks a host for its address. The whole link is asked if the host is unknown, or may have moved."""
        twin, address = key
        if ear := self._ears.get(twin):
            known = self._gateway.mirror.neighbours.get(key)
            mac = bytes.fromhex(known.mac.replace(":", "")) if known and known.mac else b""
            ends = solicit.Ends(ear.mac, self._gateway.mirror.usable_addresses(twin), mac, address)
            if mac and not (is_to_all and ends.source):
                self._send(ear, solicit.prompts(ends))
            else:
                self._send(ear, solicit.solicitations(ends))

    def ask_for_own(self, key: NeighbourKey) -> None:
        """Asks whether another host has our address.

        An IPv6 probe comes from another address of ours. Without a source, the answer would go to every host, and draw
        their traffic to the claimant.
        """
        twin, address = key
        usable = self._gateway.mirror.usable_addresses(twin)
        others: list[IPAddress] = [each.ip for each in usable if each.version == 6 and each.ip != address]
        others.sort(key=lambda each: not each.is_link_local)
        sources = others if address.version == 6 else [IPv4Address(0)]
        if sources and (ear := self._ears.get(twin)):
            self._send(ear, [solicit.solicitation(ear.mac, sources[0], address)])

    def announce(self, key: NeighbourKey) -> None:
        if ear := self._ears.get(key[0]):
            ear.send([announcement(ear.mac, key[1])])

    def _send(self, ear: Ear, frames: Iterable[bytes]) -> None:
        self._gateway.runtime.counters["probes_sent"] += ear.send(frames)
