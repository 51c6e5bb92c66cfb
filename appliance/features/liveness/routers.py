"""Watches the routers of configured routes that have no other next hop.

gateway/next_hop_monitor.py watches the others through Linux, which stops using a router that misses three probes. Here
that would only add to the loss, so these routers are asked without touching their neighbour entries.
"""

from collections import Counter, deque

from appliance.core.logs import log
from appliance.features.liveness.prober import Prober
from appliance.gateway.gateway import Gateway
from appliance.linux.mirror import NeighbourKey

_PER_TURN = 64
_MOST_MISSES = 3


class RouterWatch:
    def __init__(self, gateway: Gateway, prober: Prober) -> None:
        self._gateway = gateway
        self._prober = prober
        self._misses: Counter[NeighbourKey] = Counter()
        self._waiting: deque[NeighbourKey] = deque()

    def on_answer(self, key: NeighbourKey) -> None:
        self._misses.pop(key, None)
        if key in (unanswered := self._gateway.next_hops.unanswered):
            unanswered.remove(key)
            log.info("router answers again", link=key[0], router=key[1])

    def take_turn(self) -> None:
        """Call this once a second."""
        gateway, monitor = self._gateway, self._gateway.next_hops
        if not self._waiting:
            self._waiting.extend(monitor.lone_routers)
            monitor.unanswered.intersection_update(self._waiting)
            self._misses = Counter({key: self._misses[key] for key in self._waiting})
        for key in [self._waiting.popleft() for _ in range(min(_PER_TURN, len(self._waiting)))]:
            link, known = gateway.find(key[0]), gateway.mirror.neighbours.get(key)
            if link is None or link.reason or (known and known.is_static) or key in gateway.resolver.spared:
                self._misses.pop(key, None)
                monitor.unanswered.discard(key)
                continue
            if self._misses[key] >= _MOST_MISSES and key not in monitor.unanswered:
                monitor.unanswered.add(key)
                log.warning("router does not answer", link=key[0], router=key[1])
            self._misses[key] += not gateway.load.may_lose_probes((key[0], None))
            # The whole link is asked at the last try, as the router may have a new MAC.
            if known:
                self._prober.ask(key, is_to_all=self._misses[key] >= _MOST_MISSES)
            else:
                gateway.resolver.resolve(key)
