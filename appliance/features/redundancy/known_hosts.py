"""Makes every gateway of a balanced group know every host.

The new owner of a share tells its hosts by unicast, so it must have their link addresses and paths before the old owner
fails. The gateways therefore name their neighbours in hellos, and resolve those that the others name.
"""

from collections import defaultdict, deque
from collections.abc import Collection, Iterable
from itertools import islice

from appliance.core.addresses import IPAddress
from appliance.core.timers import now
from appliance.gateway.gateway import Gateway
from appliance.linux.mirror import NeighbourKey

_NEW_PER_TURN = 256
_RETRY_AFTER = 30.0
# Linux forgets a neighbour that has not been used for five minutes, so each is used once in so many turns.
_TURNS_PER_ROUND = 200


def hosts_to_name(gateway: Gateway, bridged: Collection[str], balanced: Collection[str]) -> dict[str, set[IPAddress]]:
    """Returns what the partners must know, by twin: each address on a bridge, and one of each host on a balanced link.

    There IPv4 is preferred, as it takes no further group to ask for it.
    """
    found: defaultdict[str, dict[object, IPAddress]] = defaultdict(dict)
    for (twin, address), each in gateway.mirror.neighbours.items() if bridged or balanced else ():
        if twin in bridged:
            found[twin][address] = address
        elif twin in balanced and (address.version == 4 or each.mac not in found[twin]):
            link = gateway.find(twin)
            if not (link and address in link.virtual):
                found[twin][each.mac] = address
    return {twin: set(hosts.values()) for twin, hosts in found.items()}


class KnownHosts:
    def __init__(self) -> None:
        self._asked: dict[NeighbourKey, float] = {}
        self._round: deque[NeighbourKey] = deque()
        self._per_turn = 0
        self._turns_left = 0

    def take_turn(self, gateway: Gateway, twins: Collection[str], named: Iterable[NeighbourKey]) -> None:
        """Call this once a second, with the links that have balanced addresses and the hosts that partners name."""
        known, time = gateway.mirror.neighbours, now()
        self._asked = {key: then for key, then in self._asked.items() if time - then < _RETRY_AFTER}
        unknown = (key for key in named if key not in known and key not in self._asked and gateway.is_on_link(key))
        for key in list(islice(unknown, _NEW_PER_TURN)):
            self._asked[key] = time
            gateway.resolver.resolve(key)

        self._turns_left -= 1
        if self._turns_left < 0:
            self._round = deque(key for key in known if key[0] in twins)
            self._per_turn, self._turns_left = len(self._round) // _TURNS_PER_ROUND + 1, _TURNS_PER_ROUND
        for key in [self._round.popleft() for _ in range(min(self._per_turn, len(self._round)))]:
            if key in known and known[key].is_stale and key not in gateway.resolver.spared:
                gateway.resolver.resolve(key)
