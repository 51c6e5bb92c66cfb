"""Runs the relay from applianced, tells it who the partners are, and reports how far the sessions are carried."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum

from appliance.config.model import Config
from appliance.core.addresses import IPAddress
from appliance.core.logs import log
from appliance.core.timers import now, wait_for
from appliance.core.varlink import Json
from appliance.features.redundancy.config.groups import REDUNDANCY, RedundancyGroup
from appliance.features.redundancy.config.sessions import TUNNEL_PORT, has_sessions, key_in_use
from appliance.features.redundancy.hello import Role
from appliance.features.redundancy.participant import Participant
from appliance.features.redundancy.partners import Heard
from appliance.features.redundancy.sessions import exchange
from appliance.features.redundancy.sessions.exchange import Plan, Progress, Report
from appliance.features.redundancy.sessions.keys import Keys
from appliance.features.redundancy.sessions.readiness import Master, Readiness
from appliance.linux import sysctl, units
from appliance.runtime.running import RunningConfig
from appliance.runtime.runtime import Runtime

_INTERVAL = 1.0
_PLAN_INTERVAL = 10.0  # A plan that could not be written is tried again this often.
# A partner sends no hellos while its applianced is stopped, so the relay keeps it for this many seconds.
_PARTNER_MEMORY = 300.0
_MASTER_MEMORY = 2.5  # A master that has missed two hellos is no longer waited for.
_LONGEST_LAG = 5.0
_NOT_RUNNING = f'their relay is not running; see "systemctl status {exchange.UNIT}"'


class State(StrEnum):
    IN_STEP = "in step"
    COPYING = "copying"
    UNREACHABLE = "unreachable"
    OTHER_KEY = "other key"
    NO_KEY = "no key"


_TROUBLE = {
    State.COPYING: "sessions are still being copied between us and {}",
    State.UNREACHABLE: f"sessions do not reach {{}}; see its status, and check that UDP port {TUNNEL_PORT} passes",
    State.OTHER_KEY: 'sessions are not carried to {}, which has another "key"; make it the same on both',
    State.NO_KEY: 'sessions are not carried to {}, which has no "key", no NAT or firewall, or an older release',
}


@dataclass(frozen=True, slots=True)
class Partner:
    heard: Heard
    state: State
    progress: Progress

    @property
    def trouble(self) -> str | None:
        return _TROUBLE[self.state].format(self.heard.hello.name) if self.state in _TROUBLE else None


def _scoped(address: IPAddress, link: str) -> str:
    return f"{address}%{link}" if address.version == 6 and address.is_link_local else str(address)


def _identity(config: Config) -> str:
    first = next(each for each in REDUNDANCY.of(config)[0].addresses if each.is_plain)
    own = config.addresses_on(first.link)
    return str(next((each for each in own if first.address in each.network), own[0]).ip)


def _plan(config: Config, keys: Keys) -> Plan:
    """Nothing in it depends on the tenants, so the relay goes on when one comes or goes."""
    virtual = [
        _scoped(group.in_subnets_of(link)[0], link) for group in REDUNDANCY.of(config) for link in group.election_links
    ]
    return Plan(keys.root, _identity(config), virtual)


class Carrier:
    def __init__(self, runtime: Runtime, running: RunningConfig, participant: Participant) -> None:
        self.config_news = asyncio.Event()
        self._runtime = runtime
        self._running = running
        self._participant = participant
        self._directory = runtime.run_directory
        self._secret: str | None = None
        self._keys: Keys | None = None
        self._ways = dict(exchange.read_partners(self._directory))
        self._last_heard: dict[str, float] = {}
        self._readiness: defaultdict[int, Readiness] = defaultdict(Readiness)
        participant.why_wait = self._why_wait

    async def start(self) -> None:
        """Derives the keys. Until then, we could not tell whose sessions to wait for."""
        await self._follow_config(self._running.config)

    async def keep(self) -> None:
        """Keeps the relay in line with the config and the hellos, until it is cancelled."""
        planned, due = None, 0.0
        while True:
            config = self._running.config
            if config is not planned or now() >= due:
                await self._follow_config(config)
                planned, due = config, now() + _PLAN_INTERVAL
            self._follow_hellos()
            self._follow_roles()
            await wait_for(self.config_news, _INTERVAL if self._keys else None)

    async def _follow_config(self, config: Config) -> None:
        if (secret := key_in_use(config)) != self._secret:
            self._keys = await asyncio.to_thread(Keys.from_secret, secret) if secret else None
            self._secret = secret
        if self._keys:  # When a connection comes back from a partner, it has left the window that our entry remembers.
            await asyncio.to_thread(sysctl.accept_any_sequence_numbers)
        plan = _plan(config, self._keys).encode() if self._keys else None
        if (badge := self._keys.badge(_identity(config)) if self._keys else "") != self._participant.sessions:
            self._participant.sessions = badge
            self._runtime.link_news.set()
        if plan or (self._directory / exchange.PLAN).exists():
            await asyncio.to_thread(units.keep, self._directory / exchange.PLAN, plan)

    def _identity_of(self, heard: Heard) -> str | None:
        is_echo = heard.hello.sessions == self._participant.sessions
        return self._keys.identity_in(heard.hello.sessions) if self._keys and not is_echo else None

    def _follow_hellos(self) -> None:
        heard: defaultdict[str, set[str]] = defaultdict(set)
        for each in self._participant.partners.heard():
            if identity := self._identity_of(each):
                heard[identity].add(_scoped(each.ip, each.link))
        report = self._report()
        connected = [name for name, each in report.partners.items() if each.is_connected] if report else []
        self._last_heard = (
            dict.fromkeys(self._ways, now()) | self._last_heard | dict.fromkeys((*heard, *connected), now())
        )
        ways = self._ways | {identity: sorted(addresses) for identity, addresses in heard.items()}
        ways = {name: each for name, each in ways.items() if now() - self._last_heard[name] < _PARTNER_MEMORY}
        if ways != self._ways:
            try:
                exchange.write_partners(self._directory, ways)
                self._ways = ways
            except OSError as error:
                log.warning("cannot tell the relay of sessions who the partners are", reason=error)

    def _follow_roles(self) -> None:
        for number, role in self._participant.roles.items():
            readiness = self._readiness[number]
            if role is Role.MASTER:
                readiness.on_master()
            elif role is not Role.BACKUP and not (role is Role.FAULT and readiness.is_waiting):
                readiness.on_absent()

    def _why_wait(self, group: RedundancyGroup) -> str | None:
        masters = (
            Master(each.heard.hello.name, each.progress.is_learning, each.progress.has_learnt)
            for each in self.partners()
            if each.heard.hello.roles.get(group.id) is Role.MASTER
            and now() - each.heard.time < _MASTER_MEMORY
            and self._identity_of(each.heard)
        )
        return self._readiness[group.id].why_wait(next(masters, None), now())

    def _report(self) -> Report | None:
        """Returns the relay's report, or None if no relay runs with our present key."""
        report = exchange.read_report(self._directory) if self._keys else None
        is_current = (
            report and report.badge == self._participant.sessions and time.monotonic() - report.time < _LONGEST_LAG
        )
        return report if is_current else None

    def partners(self) -> list[Partner]:
        """Returns the gateways that are heard in our groups, or none if we carry no sessions."""
        if not self._keys:
            return []
        ours, report = {group.id for group in REDUNDANCY.of(self._running.config)}, self._report()
        heard = sorted(self._participant.partners.heard(), key=lambda each: each.time)
        latest = {(x.hello.name, x.hello.sessions): x for x in heard if not ours.isdisjoint(x.hello.roles)}
        return [self._judge(latest[each], report) for each in sorted(latest)]

    def _judge(self, heard: Heard, report: Report | None) -> Partner:
        identity = self._identity_of(heard)
        progress = (identity and report and report.partners.get(identity)) or Progress()
        lacks_ours = (
            Role.MASTER in self._participant.roles.values() and time.monotonic() - progress.confirmed > _LONGEST_LAG
        )
        we_lack = Role.MASTER in heard.hello.roles.values() and not progress.has_learnt
        if not identity:
            state = State.OTHER_KEY if heard.hello.sessions else State.NO_KEY
        elif not progress.is_connected:
            state = State.UNREACHABLE
        else:
            state = State.COPYING if lacks_ours or we_lack else State.IN_STEP
        return Partner(heard, state, progress)

    # The methods below report to `status`.

    def describe(self) -> Json | None:
        config, report = self._running.config, self._report()
        if not (REDUNDANCY.of(config) and has_sessions(config)):
            return None
        return {
            "has_key": bool(key_in_use(config)),
            "partners": [{"name": each.heard.hello.name, "state": each.state} for each in self.partners()],
            "sent_bytes": report.sent_bytes if report else 0,
            "received_bytes": report.received_bytes if report else 0,
            "without_vrf": report.without_vrf if report else 0,
            "refused": report.refused if report else 0,
        }

    def problems(self) -> list[str]:
        """This blocks."""
        if not key_in_use(self._running.config) or self._report():
            return []
        found = units.why_not_running(exchange.UNIT, "wg")
        reason = found if found and "not installed" in found else _NOT_RUNNING
        return [f"redundancy: sessions are not carried, because {reason}"]

    def warnings(self) -> Iterator[str]:
        yield from (f"redundancy: {each.trouble}" for each in self.partners() if each.trouble)
