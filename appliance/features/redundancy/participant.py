"""Runs this gateway's part in its groups.

keepalived elects the master. We tell it whether this gateway may take part, and act on the result.
"""

import asyncio
import math
import socket
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cache, partial
from pathlib import Path

from appliance.config.model import Config
from appliance.core.addresses import IPAddress
from appliance.core.logs import log
from appliance.core.timers import now, wait_for
from appliance.core.varlink import Json
from appliance.features.redundancy import link_states, reports
from appliance.features.redundancy.balance import Balance
from appliance.features.redundancy.config.groups import REDUNDANCY, RedundancyGroup
from appliance.features.redundancy.config.sources import own_source
from appliance.features.redundancy.differences import Differences
from appliance.features.redundancy.election import Election
from appliance.features.redundancy.eligibility import Eligibility
from appliance.features.redundancy.hello import Hello, Role, pool_clash
from appliance.features.redundancy.known_hosts import KnownHosts, hosts_to_name
from appliance.features.redundancy.link_states import Condition, Survey
from appliance.features.redundancy.notes import Note, Round
from appliance.features.redundancy.partners import INTERVAL, Partners
from appliance.features.redundancy.standing import LinkState, Standing
from appliance.gateway.gateway import Gateway
from appliance.linux.mirror import NeighbourKey
from appliance.peers.resolver import MAX_QUEUED
from appliance.runtime.pairing import Pairing, PortClaim
from appliance.runtime.runtime import Runtime
from appliance.runtime.varlink import Disconnected

# A former master waits this many seconds before it closes its connections. Hosts turn to the new master within that
# time, and until they do, they would only open the connections again.
_LINGER = 2.0
# We give way only to a partner that has spoken within this many seconds.
_FRESH = 2.5 * INTERVAL
_LONGEST_PAUSE = 0.1  # The partners must still hear of a fault that we share before they act on their own.

type _Hosts = Callable[[], Mapping[str, set[IPAddress]]]  # This returns the hosts to name to the partners, by twin.


class Participant(Pairing):
    def __init__(self, runtime: Runtime, config_directory: Path) -> None:
        self.marker = config_directory / "drained"
        self.is_drained = self.marker.exists()
        self.roles: dict[int, Role] = {}
        self.partners = Partners(runtime.counters, runtime.link_news.set)
        self.eligibility = Eligibility(self.partners, runtime.link_news.set)
        self.balance = Balance(runtime, self.partners)
        self.progress = asyncio.Event()
        self.closing: dict[str, float] = {}  # the twins whose connections are to be closed, and when
        # Session sync sets these two. `sessions` goes into our hellos. `why_wait` says why a group that we are not
        # master of must stay out of the election for now.
        self.sessions = ""
        self.why_wait: Callable[[RedundancyGroup], str | None] = lambda _: None
        self._runtime = runtime
        self._election = Election(runtime.run_directory)
        self._differences = Differences()
        self._known_hosts = KnownHosts()
        self._survey = Survey()
        self._rounds: dict[int, Round] = {}
        self._standings: dict[int, Standing] = {}
        self._faults: dict[int, str | None] = {}
        self._holding: set[str] = set()  # the twins that have a virtual address
        self._clash: str | None = None
        self._next_turn = -math.inf

    def is_inactive(self, config: Config) -> bool:
        return bool(REDUNDANCY.of(config)) and (
            self.is_drained or all(group.is_standby or self._gives_way(group) for group in REDUNDANCY.of(config))
        )

    def _gives_way(self, group: RedundancyGroup) -> bool:
        standing = self._standings.get(group.id)
        is_serving = self.roles.get(group.id) is Role.MASTER or self.balance.owned.get(group.id)
        return bool(standing and (standing.better or (standing.has_given_way and not is_serving)))

    def set_drained(self, is_drained: bool) -> None:
        self.is_drained = is_drained
        self._runtime.link_news.set()

    def misses_a_partner(self, config: Config) -> bool:
        return any(reports.missing_partners(config, self.partners))

    def port_claims(self) -> Iterable[PortClaim]:
        return (PortClaim(twin, frozenset(hello.roles), hello.ports) for twin, hello in self.partners.hellos())

    def partner_addresses(self) -> Iterable[NeighbourKey]:
        yield from ((each.link, each.ip) for each in self.partners.heard())
        yield from ((twin, note.address) for twin, note in self.partners.notes())

    def partner_witnesses(self) -> Iterable[NeighbourKey]:
        yield from ((twin, address) for twin, hello in self.partners.hellos() for address in hello.witnesses)
        yield from ((twin, address) for twin, note in self.partners.notes() for address in note.witnesses)

    def on_new_dataplane(self, config: Config) -> None:
        """Keeps every group out of the election, because a new dataplane's links come up before its tables fill."""
        for group in REDUNDANCY.of(config):
            self._election.inhibit(group, True)
            self.eligibility.withdraw(group)

    async def keep(self, filled: Callable[[], Gateway | None], is_changing: Callable[[], bool]) -> None:
        """Reviews the roles whenever a link changes, and at intervals, until it is cancelled.

        Nothing changes while the dataplane is away or its tables are being filled, so a restart of applianced moves no
        address.
        """
        try:
            while True:
                began = now()
                if gateway := filled():
                    with suppress(Disconnected):
                        await self._review(gateway, is_changing())
                self.progress.set()
                # A review walks all links, and each of hundreds may bring news, so the news is let pile up a little.
                await asyncio.sleep(min(3 * (now() - began), _LONGEST_PAUSE))
                is_idle = gateway and not REDUNDANCY.of(gateway.config) and not self._election.has_groups
                waits = (max(each.due - now(), 0) for each in self._standings.values() if gateway and not each.better)
                await wait_for(self._runtime.link_news, None if is_idle else min([INTERVAL, *waits]))
        finally:
            self.partners.listen_on({})
            self.eligibility.close()

    async def _review(self, gateway: Gateway, is_changing: bool) -> None:
        config = gateway.config
        groups = REDUNDANCY.of(config)
        if groups and await self._differences.follow(config):
            # Anything may have changed while we waited for the digest, so the review starts again.
            self._runtime.link_news.set()
            return
        sources = {name: own_source(config, group, name).ip for group in groups for name in group.election_links}
        self.partners.listen_on(
            {name: (i, sources[name]) for i, name in gateway.mirror.twins.items() if name in sources}
        )
        self._survey.review(gateway, self.partners)
        conditions, names = self._survey.conditions, self._survey.names
        self.partners.notebook.follow({names[each.link]: each.link for group in groups for each in group.followers})
        was_inactive = self.is_inactive(config)
        self.eligibility.follow(groups, conditions)
        self._standings = {group.id: self._standings.get(group.id) or Standing() for group in groups}
        roles = {group.id: self._decide_role(gateway, group, conditions) for group in groups}
        for number, role in roles.items() - self.roles.items():
            log.info("role changed", group=number, role=role, reason=self._faults[number])
            self._runtime.counters["became_master"] += role is Role.MASTER and number in self.roles
        self.roles = roles
        sender = min(map(str, sources.values()), default="")
        await self.balance.follow(gateway, sender)
        if self.is_inactive(config) != was_inactive:
            gateway.reconcile_wanted.set()  # Its last step makes BGP follow.
        serving = [group for group in groups if self._serves(group)]
        gateway.served_addresses = self.eligibility.cleared.intersection(each for g in serving for each in g.addresses)
        await gateway.follow_roles()
        for bridge in list(gateway.bridges.values()):
            await bridge.follow_role(self.partners.hosts_on(bridge.name)[-MAX_QUEUED:])
        hosts = cache(lambda: self._hosts_to_name(gateway, groups))
        self._say_hello(gateway, config, sender, hosts)
        self._close_connections(gateway, {name for group in serving for name in group.links})
        if now() >= self._next_turn:
            self._next_turn = now() + 0.9 * INTERVAL
            self._send_notes(gateway, config, hosts)
            self._keep_hosts_known(gateway)
        if not is_changing:  # During a change, an address may be moving between a link and a group.
            claimable = [self.eligibility.claimable(group, roles[group.id] is Role.MASTER) for group in groups]
            await self._election.keep(config, claimable, self.balance.places)

    def _serves(self, group: RedundancyGroup) -> bool:
        """Returns whether hosts may be using us as their router. A balanced group's backup may win shares."""
        role = self.roles[group.id]
        return (
            role is Role.MASTER or (role is Role.BACKUP and group.is_balanced) or bool(self.balance.owned.get(group.id))
        )

    def _decide_role(self, gateway: Gateway, group: RedundancyGroup, conditions: Mapping[str, Condition]) -> Role:
        """Returns our role in the group, and tells keepalived whether the group may take part in the election."""
        owned = gateway.virtual_addresses(group)
        is_resuming = group.id not in self.roles and self._election.takes_part(group)
        is_serving = bool(owned or self.balance.owned.get(group.id))
        fault = self.eligibility.fault(gateway, group, conditions, is_resuming, is_serving)
        is_out = bool(fault) or group.is_standby or self.is_drained
        giving_way = self._compare_with_partners(gateway.config, group, is_serving)
        if is_out:
            self.eligibility.withdraw(group)
        else:
            unchecked = self.eligibility.check_addresses(gateway, group, owned, is_resuming)
            fault = giving_way or unchecked or (None if owned else self.why_wait(group))
            is_out = bool(giving_way or (fault and not is_serving))
        self._faults[group.id] = fault
        self._election.inhibit(group, is_out)
        self._election.lower_priority(group, self._standings[group.id].has_given_way)
        if owned:
            return Role.MASTER
        if self.is_drained or group.is_standby:
            return Role.DRAINED if self.is_drained else Role.STANDBY
        return Role.FAULT if fault else Role.BACKUP

    def _compare_with_partners(self, config: Config, group: RedundancyGroup, is_serving: bool) -> str | None:
        """Returns why we give way to a partner, if we do."""
        compared, names = self._survey.compared(), self._survey.names
        counted = {twin: compared[twin] for twin in link_states.links_that_count(config, group) if twin in compared}
        # Release a6a7f3e says nothing of its links, but takes part only while those of the group are up.
        assumed = dict.fromkeys((names[twin] for twin in group.election_links), LinkState.ALIVE)
        able = {
            f"{each.hello.name} ({each.address})": each.hello.links or assumed
            for each in self.partners.in_group(group.id)
            if each.hello.roles[group.id] in {Role.MASTER, Role.BACKUP} and now() - each.time < _FRESH
        }
        standing = self._standings[group.id]
        standing.review({names[twin]: each.state for twin, each in counted.items()}, able, is_serving, now())
        if standing.better is None:
            return None
        lost = next(each for each in counted.values() if each.state.is_lost)
        return f"{lost}, so we give way to {standing.better}"

    def _hosts_to_name(self, gateway: Gateway, groups: Iterable[RedundancyGroup]) -> dict[str, set[IPAddress]]:
        mastered = {twin for group in groups if self.roles[group.id] is Role.MASTER for twin in group.links}
        balanced = {twin for group in groups if group.is_balanced for twin in group.links}
        return hosts_to_name(gateway, mastered.intersection(gateway.bridges), balanced)

    def _say_hello(self, gateway: Gateway, config: Config, sender: str, hosts: _Hosts) -> None:
        clashes: list[str | None] = []
        names = self._survey.names
        links = link_states.worth_saying(
            {names[twin]: each.state for twin, each in self._survey.compared().items()},
            [hello.links for _, hello in self.partners.hellos()],
            {names[twin] for twin in self.partners.channels},
        )
        ports, shares = tuple(sorted(gateway.infiniband_guids)), self.balance.said()
        for name, channel in self.partners.channels.items():
            groups = [group for group in REDUNDANCY.of(config) if name in group.election_links]
            roles = {group.id: self.roles[group.id] for group in groups}
            pools = [pool.addresses for pool in gateway.held_pools if pool.link == name]
            hello = Hello(
                socket.gethostname(),
                roles,
                self._differences.settings(config, name),
                ports=ports,
                pools=tuple(end for pool in pools for end in (pool.first, pool.last)),
                sessions=self.sessions,
                sender=sender,
                links=links,
                shares={number: each for number, each in shares.items() if number in roles},
                witnesses=tuple(gateway.witnesses_on(name)),
            )
            channel.say(hello, partial(lambda twin: hosts().get(twin, ()), name))
            clashes += (pool_clash(self.roles, pools, each.hello) for each in channel.heard)
        self._clash = next(filter(None, clashes), None)

    def _send_notes(self, gateway: Gateway, config: Config, hosts: _Hosts) -> None:
        def notes(group: RedundancyGroup) -> Iterator[Note]:
            for twin in dict.fromkeys(each.link for each in group.followers):
                own, state = own_source(config, group, twin).ip, self._survey.conditions[twin].state
                yield Note(
                    self._survey.names[twin], own, state, (*gateway.witnesses_on(twin),), (*hosts().get(twin, ()),)
                )

        groups = [group for group in REDUNDANCY.of(config) if group.followers]
        self._rounds = {group.id: self._rounds.get(group.id) or Round() for group in groups}
        for group in groups:
            channels = (self.partners.channels.get(twin) for twin in group.election_links)
            if channel := next((each for each in channels if each and each.heard), None):
                for datagram in self._rounds[group.id].take_turn(partial(notes, group)):
                    channel.send(datagram)

    def _keep_hosts_known(self, gateway: Gateway) -> None:
        twins = {name for group in REDUNDANCY.of(gateway.config) if group.is_balanced for name in group.links}
        if twins:
            named = ((twin, host) for twin in twins for host in self.partners.hosts_on(twin))
            self._known_hosts.take_turn(gateway, twins, named)

    def _close_connections(self, gateway: Gateway, holding: set[str]) -> None:
        """Closes the InfiniBand connections on each twin that has lost its virtual addresses, after a short wait.

        A Linux host that sends on a connection to a gateway that has gone can stall its whole interface.
        """
        due = self.closing | dict.fromkeys(self._holding - holding, now() + _LINGER)
        self._holding = holding
        self.closing = {name: time for name, time in due.items() if name not in holding and time > now()}
        ended = due.keys() - self.closing.keys() - holding
        for link in gateway.infiniband_links:
            if link.twinned.name in ended:
                gateway.connections.manager.close_all(link.name)
                gateway.connections.carry_out()

    # The methods below report to `status`.

    def _role(self, group: RedundancyGroup) -> Role:
        return self.roles.get(group.id, Role.FAULT)

    def describe(self, config: Config) -> list[Json]:
        owned = self.balance.owned
        return [
            reports.describe(each, self._role(each), owned.get(each.id), self.partners)
            for each in REDUNDANCY.of(config)
        ]

    def problems(self, config: Config) -> list[str]:
        faults = [(group.id, self._faults.get(group.id, "starting")) for group in REDUNDANCY.of(config)]
        faults += ((number, reports.CROWDED) for number in self.balance.crowded)
        faults += ((group.id, each) for group in REDUNDANCY.of(config) for each in self.eligibility.problems(group))
        found = [f"redundancy group {number}: {fault}" for number, fault in faults if fault]
        return [*found, f"redundancy: {self._clash}"] if self._clash else found

    def warnings(self, config: Config) -> list[str]:
        groups = REDUNDANCY.of(config)
        found: list[str] = []
        for group in groups:
            found += reports.warnings(group, self._role(group), self.balance.owned.get(group.id, ()), self.partners)
        found += reports.missing_partners(config, self.partners)
        for each in self.partners.heard():
            if any(group.id in each.hello.roles for group in groups):
                found += self._differences.warnings(config, each.link, each.hello)
        return [f"redundancy: {each}" for each in dict.fromkeys(found)]
