"""Runs this gateway's part in its groups in applianced, and adds its roles to `status` and `diagnose`."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping
from functools import partial
from typing import ClassVar

from appliance.core.findings import About, Cause, Finding, cause_and_cure
from appliance.core.varlink import Json
from appliance.features.redundancy import diagnosis, handover
from appliance.features.redundancy.config.groups import REDUNDANCY
from appliance.features.redundancy.election import UNIT
from appliance.features.redundancy.hello import Role
from appliance.features.redundancy.participant import Participant
from appliance.features.redundancy.sessions.carrier import Carrier
from appliance.gateway.feature import Feature, Method, Question, Status, Wanted
from appliance.gateway.gateway import Gateway
from appliance.gateway.sessions import Sessions
from appliance.linux import units
from appliance.runtime.running import RunningConfig
from appliance.runtime.runtime import Runtime


class Redundancy(Feature):
    COUNTERS: ClassVar[Mapping[str, str]] = {
        "became_master": "times that we took over a group's virtual addresses",
        "bad_hellos": "hellos that were malformed, or came from too many senders on one link",
    }

    def __init__(self, runtime: Runtime, running: RunningConfig, sessions: Sessions) -> None:
        super().__init__(runtime, running, sessions)
        runtime.pairing = self._participant = Participant(runtime, running.file.parent)
        self._carrier = Carrier(runtime, running, self._participant)

    async def follow(self, wanted: Wanted) -> None:
        self._carrier.config_news.set()

    def join(self, gateway: Gateway, state: Json) -> None:
        if not state["links"]:
            self._participant.on_new_dataplane(self.running.config)

    async def run(self) -> None:
        await self._carrier.start()
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._carrier.keep())
            await self._participant.keep(lambda: self.sessions.filled, self._is_changing)

    def _is_changing(self) -> bool:
        """Returns whether a change of the groups is being tried, and may yet be undone."""
        gateway = self.sessions.gateway
        return bool(gateway and REDUNDANCY.of(gateway.config) != REDUNDANCY.of(self.running.config))

    def methods(self) -> Iterable[Method]:
        functions: dict[str, Callable[..., Awaitable[Json]]] = {
            "Drain": partial(handover.drain, self._participant, self._carrier),
            "Undrain": partial(handover.undrain, self._participant),
            "Takeover": partial(handover.takeover, self._participant),
        }
        return (Method(name, function, needs_admin=True) for name, function in functions.items())

    async def status(self) -> Status:
        config, participant = self.running.config, self._participant
        fields = {"redundancy": participant.describe(config), "sessions": self._carrier.describe()}
        if not (REDUNDANCY.of(config) and self.sessions.gateway):
            return Status(fields)
        failure = await asyncio.to_thread(units.why_not_running, UNIT, "keepalived")
        problems = participant.problems(config) + ([f"redundancy: {failure}"] if failure else [])
        problems += await asyncio.to_thread(self._carrier.problems)
        warnings = [*participant.warnings(config), *self._carrier.warnings()]
        is_active = Role.MASTER in participant.roles.values() or any(participant.balance.owned.values())
        return Status(fields, problems, warnings, is_standby=not is_active)

    async def diagnose(self, question: Question) -> Iterable[Finding]:
        states = self._participant.describe(question.config)
        return [*diagnosis.check_groups(question, states, self.sessions.gateway), *self._check_sessions(question)]

    def _check_sessions(self, question: Question) -> Iterator[Finding]:
        """Reports whether a flow that Linux tracks would survive a failover."""
        about, partners = About("Gateway"), self._carrier.partners()
        for each in partners if question.flow else ():
            if each.trouble:
                text, cure = cause_and_cure(each.trouble)
                yield about.warning("sessions", Cause.GATEWAY, text, cure or 'see "applianctl status" on both')
            else:
                yield about.ok("sessions", f"sessions are in step with {each.heard.hello.name}")


FEATURE = Redundancy
