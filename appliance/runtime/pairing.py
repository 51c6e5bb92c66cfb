"""The interface through which the rest of the gateway learns about its partners."""

from collections.abc import Iterable
from dataclasses import dataclass

from appliance.config.model import Config
from appliance.linux.mirror import NeighbourKey


@dataclass(frozen=True, slots=True)
class PortClaim:
    """A host's claim, heard on a twin, that it is our partner in these groups and owns these InfiniBand ports."""

    twin: str
    groups: frozenset[int]
    ports: tuple[int, ...]


class Pairing:
    """Gives the answers for a gateway that has no partner. The redundancy feature overrides them."""

    def is_inactive(self, config: Config) -> bool:
        """Returns whether the gateway is drained, on standby or giving way, and so must not attract traffic."""
        return False

    def misses_a_partner(self, config: Config) -> bool:
        """Returns whether some of the partners that the config lists are heard, and others are not."""
        return False

    def port_claims(self) -> Iterable[PortClaim]:
        return ()

    def partner_addresses(self) -> Iterable[NeighbourKey]:
        """Returns the addresses from which partners have lately been heard."""
        return ()

    def partner_witnesses(self) -> Iterable[NeighbourKey]:
        """Returns hosts that answer the partners' probes. A backup has no traffic by which to find any."""
        return ()
