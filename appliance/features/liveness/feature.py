"""Runs the probes of links, routers and addresses, for as long as each session with the dataplane lasts."""

import asyncio
import math
from collections.abc import Iterable, Mapping
from contextlib import closing
from typing import ClassVar

from appliance.core.errors import Refused, suggestion
from appliance.core.logs import log
from appliance.core.timers import now
from appliance.core.varlink import Json
from appliance.features.liveness.defence import Defence
from appliance.features.liveness.memory import Memory
from appliance.features.liveness.ports import PortWatch
from appliance.features.liveness.prober import Prober
from appliance.features.liveness.recruiting import recruit
from appliance.features.liveness.routers import RouterWatch
from appliance.features.liveness.verdicts import Verdicts
from appliance.gateway.feature import Feature, Method
from appliance.gateway.gateway import Gateway
from appliance.gateway.hooks import SessionHooks
from appliance.gateway.load import Load, load_between
from appliance.gateway.sessions import Sessions
from appliance.runtime.running import RunningConfig
from appliance.runtime.runtime import Runtime

_INTERVAL = 1.0
_SEARCH_INTERVAL = 5.0


class Watch(SessionHooks):
    def __init__(self, gateway: Gateway, memory: Memory) -> None:
        self.verdicts = Verdicts(gateway, memory.evidence)
        self._gateway = gateway
        self._memory = memory
        self._reading: tuple[Json, float] | None = None

    async def apply(self, twins: Mapping[str, int]) -> None:
        self._memory.follow(self._gateway.config)
        self.verdicts.publish()

    async def run(self) -> None:
        gateway, evidence = self._gateway, self._memory.evidence
        for each in evidence.values():
            each.start_over()
        await gateway.resolver.spared_are_known.wait()
        with closing(Prober(gateway)) as prober:
            async with asyncio.TaskGroup() as tasks:
                ports, routers = PortWatch(gateway, prober, evidence, tasks), RouterWatch(gateway, prober)
                defence, turn_at, search_at = Defence(gateway, prober, tasks), -math.inf, -math.inf
                while True:
                    heard = list(prober.listen())
                    answers = [(twin, each) for twin, each in heard if each.is_answer]
                    defence.on_heard(heard)
                    for twin, answer in answers:
                        routers.on_answer((twin, answer.address))
                    await ports.on_answers(answers)
                    is_in_doubt, is_due = ports.is_in_doubt, now() >= turn_at
                    ports.take_turn(await self._recent_load(is_in_doubt), is_due)
                    if is_due:
                        turn_at = now() + 0.9 * _INTERVAL
                        routers.take_turn()
                        defence.take_turn()
                    if is_in_doubt or now() >= search_at:
                        recruit(gateway, prober, evidence)
                    if now() >= search_at:
                        search_at = now() + _SEARCH_INTERVAL
                        defence.search()
                    self.verdicts.publish()
                    self.verdicts.leave_dead_ports()
                    self._memory.save()
                    await asyncio.sleep(_INTERVAL / 2 if is_in_doubt else _INTERVAL)

    async def _recent_load(self, is_in_doubt: bool) -> Load:
        """Returns the load since the last turn, if there is doubt or some hosts must not be asked.

        The call waits while the dataplane is busy, as with opening a port, and so passes no probes.
        """
        old, self._reading = self._reading, None
        if is_in_doubt or self._gateway.resolver.spared:
            self._reading = await self._gateway.dataplane.call("GetCounters"), now()
        return load_between(old[0], self._reading[0], now() - old[1]) if old and self._reading else Load()


class Liveness(Feature):
    COUNTERS: ClassVar[Mapping[str, str]] = {
        "probes_sent": "ARP, ND and queries to the subnet manager that ask whether traffic passes",
        "ports_silent": "times that a port was up, but passed nothing",
        "addresses_defended": "announcements of an address that another host had claimed",
    }

    def __init__(self, runtime: Runtime, running: RunningConfig, sessions: Sessions) -> None:
        super().__init__(runtime, running, sessions)
        self._memory = Memory(runtime.run_directory / "witnesses.json")
        self._watch: Watch | None = None

    def join(self, gateway: Gateway, state: Json) -> SessionHooks:
        self._watch = Watch(gateway, self._memory)
        return self._watch

    def methods(self) -> Iterable[Method]:
        return [Method("ForgetWitnesses", self._forget, needs_admin=True)]

    async def _forget(self, link: str, user: str | None = None) -> Json:
        gateway, _ = self.sessions.running()
        if link not in gateway.links:
            raise Refused(f"there is no link called {link}", suggestion(link, gateway.links) if gateway.links else None)
        assert self._watch, "a running session has one"
        hosts = self._watch.verdicts.forget(gateway.links[link])
        log.info("silent hosts forgotten", link=link, user=user)
        return {"link": link, "hosts": hosts}


FEATURE = Liveness
