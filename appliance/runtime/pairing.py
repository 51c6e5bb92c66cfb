"""What the rest of the gateway may know of a redundant pair."""

from collections.abc import Iterable
from dataclasses import dataclass

from appliance.config.model import Config


@dataclass(frozen=True, slots=True)
class PortClaim:
    """A host on a twin says that it is our partner in these groups, and that these InfiniBand ports are its own."""

    twin: str
    groups: frozenset[int]
    ports: tuple[int, ...]


class Pairing:
    """These are the answers of a gateway that stands alone. The feature that runs a pair overrides them."""

    def is_inactive(self, config: Config) -> bool:
        """Whether the gateway is drained or on standby, and so must not attract traffic."""
        return False

    def port_claims(self) -> Iterable[PortClaim]:
        return ()
