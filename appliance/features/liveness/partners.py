"""Tells the other gateways of our groups from the hosts, by their MACs."""

from appliance.gateway.gateway import Gateway


class PartnerMacs:
    """A tenant's host can answer for a partner's address with any MAC, so what is learnt in a VRF holds only there."""

    def __init__(self, gateway: Gateway) -> None:
        self._known: set[tuple[str | None, str | None]] = set()  # each MAC with its twin, or None if it holds on all
        for key in gateway.runtime.pairing.partner_addresses():
            if (neighbour := gateway.mirror.neighbours.get(key)) and (link := gateway.find(key[0])):
                self._known.add((link.name if link.config.vrf else None, neighbour.mac))

    def has(self, twin: str, mac: str) -> bool:
        return (twin, mac) in self._known or (None, mac) in self._known
