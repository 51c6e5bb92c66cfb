"""The interface through which the rest of the gateway learns about a redundant pair."""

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
        """Returns whether the gateway is drained or on standby, and so must not attract traffic."""
        return False

    def port_claims(self) -> Iterable[PortClaim]:
        return ()

    def partner_addresses(self) -> Iterable[NeighbourKey]:
        """Returns the addresses from which the partner has lately been heard."""
        return ()
