"""Runs this gateway's half of a redundant pair.

keepalived elects the master. We tell it whether this gateway may take part, and act on the result.
"""

import asyncio
import socket
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from ipaddress import ip_address
from pathlib import Path

from appliance.config.claims import VirtualAddress
from appliance.config.model import Config
from appliance.core.addresses import IPAddress
from appliance.core.files import read_attribute
from appliance.core.logs import log
from appliance.core.timers import now, wait_for
from appliance.core.varlink import Json
from appliance.features.redundancy import keepalived
from appliance.features.redundancy.config.groups import REDUNDANCY, RedundancyGroup
from appliance.features.redundancy.differences import Differences
from appliance.features.redundancy.hello import Hello, Role, pool_clash
from appliance.features.redundancy.partners import INTERVAL, Partners
from appliance.gateway.gateway import Gateway
from appliance.links.bridge import Bridge
from appliance.linux import probes, units
from appliance.linux.mirror import NeighbourKey
from appliance.runtime.pairing import Pairing, PortClaim
from appliance.runtime.runtime import Runtime
from appliance.runtime.varlink import Disconnected

UNIT = "appliance-keepalived"
# A former master waits this many seconds before it closes its connections. Hosts turn to the new master within that
# time, and until they do, they would only open the connections again.
_LINGER = 2.0


class Pair(Pairing):
    def __init__(self, runtime: Runtime, config_directory: Path) -> None:
        self.marker = config_directory / "drained"
        self.is_drained = self.marker.exists()
        self.roles: dict[int, Role] = {}
        self.partners = Partners(runtime.counters, runtime.link_news.set)
        self.progress = asyncio.Event()
        self.closing: dict[str, float] = {}  # the twins whose connections are to be closed, and when
        self.cleared: set[VirtualAddress] = set()  # No other host answers for these addresses, so we may claim them.
        self._runtime = runtime
        self._conflicts: dict[VirtualAddress, str] = {}
        self._faults: dict[int, str | None] = {}
        self._ready_since: dict[int, float] = {}
        self._holding: set[str] = set()  # the twins that have a virtual address
        self._asking: asyncio.Task[None] | None = None
        self._groups: list[RedundancyGroup] | None = None  # as keepalived has them
        self._clash: str | None = None
        self._differences = Differences()
        # Session sync sets these two. `sessions` goes into our hellos. `why_wait` says why a group that we are not
        # master of must stay out of the election for now.
        self.sessions = ""
        self.why_wait: Callable[[RedundancyGroup], str | None] = lambda _: None

    def is_inactive(self, config: Config) -> bool:
        return bool(REDUNDANCY.of(config)) and (
            self.is_drained or all(group.is_standby for group in REDUNDANCY.of(config))
        )

    def set_drained(self, is_drained: bool) -> None:
        self.is_drained = is_drained
        self._runtime.link_news.set()

    def port_claims(self) -> Iterable[PortClaim]:
        return (PortClaim(twin, frozenset(hello.roles), hello.ports) for twin, hello in self.partners.hellos())

    def partner_addresses(self) -> Iterable[NeighbourKey]:
        return ((each.link, ip_address(each.address.partition("%")[0])) for each in self.partners.heard())

    def partner_holds(self, group: RedundancyGroup, since: float) -> bool:
        """Returns whether the partner has said, after the time `since`, that it is master of the group.

        An older hello proves nothing, because a gateway that has left the pair may have kept the addresses as its own.
        """
        heard = self.partners.of_group(group.id)
        return heard is not None and heard.time > since and heard.hello.roles[group.id] is Role.MASTER

    def on_new_dataplane(self, config: Config) -> None:
        """Keeps every group out of the election, because a new dataplane's links come up before its tables fill."""
        for group in REDUNDANCY.of(config):
            self._inhibit(group, True)

    async def keep(self, filled: Callable[[], Gateway | None], is_changing: Callable[[], bool]) -> None:
        """Reviews the roles whenever a link changes, and at intervals, until it is cancelled.

        Nothing changes while the dataplane is away or its tables are being filled, so a restart of applianced moves no
        address.
        """
        try:
            while True:
                if gateway := filled():
                    with suppress(Disconnected):
                        await self._review(gateway, is_changing())
                self.progress.set()
                is_idle = gateway and not REDUNDANCY.of(gateway.config) and not self._groups
                await wait_for(self._runtime.link_news, None if is_idle else INTERVAL)
        finally:
            self.partners.listen_on({})
            if self._asking:
                self._asking.cancel()

    async def _review(self, gateway: Gateway, is_changing: bool) -> None:
        config = gateway.config
        if REDUNDANCY.of(config) and await self._differences.follow(config):
            # Anything may have changed while we waited for the digest, so the review starts again.
            self._runtime.link_news.set()
            return
        versions = {name: keepalived.version_on(group, name) for group in REDUNDANCY.of(config) for name in group.links}
        self.partners.listen_on(
            {name: (i, versions[name]) for i, name in gateway.mirror.twins.items() if name in versions}
        )
        self.cleared &= {each for group in REDUNDANCY.of(config) for each in group.addresses}
        roles = {group.id: self._decide_role(gateway, group) for group in REDUNDANCY.of(config)}
        self._ready_since = {number: since for number, since in self._ready_since.items() if number in roles}
        for number, role in roles.items() - self.roles.items():
            log.info("role changed", group=number, role=role, reason=self._faults[number])
            self._runtime.counters["became_master"] += role is Role.MASTER and number in self.roles
        self.roles = roles
        await gateway.follow_roles()
        for bridge in list(gateway.bridges.values()):
            channel = self.partners.channels.get(bridge.name)
            await bridge.follow_role(channel.hosts if channel else ())
        self._say_hello(gateway)
        self._close_connections(gateway)
        if not is_changing:  # During a change, an address may be moving between a link and a group.
            await self._keep_keepalived(config)

    def _decide_role(self, gateway: Gateway, group: RedundancyGroup) -> Role:
        """Returns our role in the group, and tells keepalived whether the group may take part in the election.

        Before it may, we check that no host other than the partner answers for the group's addresses.
        """
        owned, addresses = gateway.virtual_addresses(group), set(group.addresses)
        fault = next(filter(None, (_fault(gateway, name) for name in group.links)), None)
        fault = next(filter(None, (hooks.outage for hooks in gateway.hooks)), fault)
        cannot_take_part = bool(fault) or group.is_standby or self.is_drained
        was_taking_part = self.roles.get(group.id) is None and read_attribute(self._inhibit_file(group)) == "0"
        if cannot_take_part:
            self.cleared -= addresses
            self._ready_since.pop(group.id, None)
            self._conflicts = {each: who for each, who in self._conflicts.items() if each not in addresses}
        elif was_taking_part or self.partner_holds(group, self._ready_since.setdefault(group.id, now())):
            self.cleared |= addresses
        elif not addresses <= self.cleared | owned and (self._asking is None or self._asking.done()):
            self._asking = asyncio.create_task(self._clear(gateway, addresses - self.cleared - owned))
        if not cannot_take_part:
            self.cleared |= owned
        if unchecked := [each for each in group.addresses if each not in self.cleared and not cannot_take_part]:
            fault = next(
                filter(None, map(self._conflicts.get, unchecked)),
                f"checking that no other host has {unchecked[0].address}",
            )
        waiting = None if cannot_take_part or owned else self.why_wait(group)
        self._faults[group.id] = fault = fault or waiting
        self._inhibit(group, cannot_take_part or (bool(unchecked or waiting) and not owned))
        if owned:
            return Role.MASTER
        return (
            Role.DRAINED
            if self.is_drained
            else Role.STANDBY
            if group.is_standby
            else Role.FAULT
            if fault
            else Role.BACKUP
        )

    async def _clear(self, gateway: Gateway, addresses: set[VirtualAddress]) -> None:
        with suppress(OSError):  # The twin has gone.
            found = await find_address_conflicts(gateway, addresses)
            cure = "we claim it once that host has given it up"
            self._conflicts = {each: f"{who} answers for {each.address}; {cure}" for each, who in found.items()}
            self.cleared |= addresses - found.keys()
            if not found:
                self._runtime.link_news.set()

    def _inhibit_file(self, group: RedundancyGroup) -> Path:
        return keepalived.inhibit_file(self._runtime.run_directory, group)

    def _inhibit(self, group: RedundancyGroup, is_inhibited: bool) -> None:
        file, text = self._inhibit_file(group), str(int(is_inhibited))
        if read_attribute(file) != text:
            try:
                (staged := file.with_suffix(".new")).write_text(text)
                staged.replace(file)
            except OSError as error:
                log.warning("cannot tell keepalived whether to take part in the election", group=group.id, reason=error)

    async def _keep_keepalived(self, config: Config) -> None:
        """Updates keepalived's config. A master is given a new address only once that is known to be free."""
        groups = [
            replace(group, addresses=tuple(each for each in group.addresses if each in self.cleared) or group.addresses)
            if self.roles[group.id] is Role.MASTER
            else group
            for group in REDUNDANCY.of(config)
        ]
        if groups != self._groups:
            self._groups, directory = groups, self._runtime.run_directory
            text = keepalived.config_file(groups, directory)
            await asyncio.to_thread(units.keep, directory / f"{UNIT}.conf", text, can_reload=True)
            for file in set(directory.glob("hold-*")) - {*map(self._inhibit_file, groups)}:
                file.write_text("1")  # keepalived would read a missing file as 0, and let the group take part.

    def _say_hello(self, gateway: Gateway) -> None:
        clashes: list[str | None] = []
        for name, channel in self.partners.channels.items():
            roles = {
                group.id: self.roles[group.id]
                for group in REDUNDANCY.of(gateway.config)
                if name in group.links and group.id in self.roles
            }
            is_bridging = name in gateway.bridges and Role.MASTER in roles.values()
            hosts = {address for link, address in gateway.mirror.neighbours if link == name} if is_bridging else ()
            ports = tuple(sorted(gateway.infiniband_guids))
            settings = self._differences.settings(gateway.config, name)
            pools = [pool.addresses for pool in gateway.held_pools if pool.link == name]
            ends = tuple(end for pool in pools for end in (pool.first, pool.last))
            channel.say(
                Hello(socket.gethostname(), roles, settings, ports=ports, pools=ends, sessions=self.sessions), hosts
            )
            clashes += (pool_clash(self.roles, pools, each.hello) for each in channel.heard)
        self._clash = next(filter(None, clashes), None)

    def _close_connections(self, gateway: Gateway) -> None:
        """Closes the InfiniBand connections on each twin that has lost its virtual addresses, after a short wait.

        A Linux host that sends on a connection to a gateway that has gone can stall its whole interface.
        """
        holding = {each.link for group in REDUNDANCY.of(gateway.config) for each in gateway.virtual_addresses(group)}
        due = self.closing | dict.fromkeys(self._holding - holding, now() + _LINGER)
        self._holding = holding
        self.closing = {name: time for name, time in due.items() if name not in holding and time > now()}
        for link in gateway.infiniband_links:
            if link.twinned.name in due.keys() - self.closing.keys() - holding:
                gateway.connections.manager.close_all(link.name)
                gateway.connections.carry_out()

    # The methods below report to `status`.

    def describe(self, config: Config) -> list[Json]:
        described = []
        for group in REDUNDANCY.of(config):
            heard = self.partners.of_group(group.id)
            # The partner is heard on every link of the group. We show its address on the first of them.
            places = (each.address for name in group.links for each in self.partners.heard() if each.link == name)
            partner = heard and {
                "name": heard.hello.name,
                "address": next(places, heard.address),
                "role": heard.hello.roles[group.id],
            }
            addresses = [each.address for each in group.addresses]
            role = self.roles.get(group.id, Role.FAULT)
            described.append(
                {"id": group.id, "role": role, "priority": group.priority, "addresses": addresses, "partner": partner}
            )
        return described

    def problems(self, config: Config) -> list[str]:
        faults = ((group.id, self._faults.get(group.id, "starting")) for group in REDUNDANCY.of(config))
        found = [f"redundancy group {number}: {fault}" for number, fault in faults if fault]
        return [*found, f"redundancy: {self._clash}"] if self._clash else found

    def warnings(self, config: Config) -> list[str]:
        found = []
        for group in REDUNDANCY.of(config):
            partner, ours = self.partners.of_group(group.id), self.roles.get(group.id)
            theirs = partner and partner.hello.roles[group.id]
            if partner is None and not group.is_standby:
                found.append(f"group {group.id} has no partner; check that the other gateway runs, with the same ID")
            elif partner and ours is Role.MASTER and theirs is Role.MASTER:
                found.append(
                    f"{partner.hello.name} is master of group {group.id} too; check that VRRP passes between us"
                )
            elif partner and ours is Role.MASTER and theirs is not Role.BACKUP:
                found.append(
                    f'{partner.hello.name} cannot take over group {group.id} ({theirs}); see its "applianctl status"'
                )
        for each in self.partners.heard():
            if any(group.id in each.hello.roles for group in REDUNDANCY.of(config)):
                found += self._differences.warnings(config, each.link, each.hello)
        return [f"redundancy: {each}" for each in dict.fromkeys(found)]


def _fault(gateway: Gateway, twin: str) -> str | None:
    link = gateway.find(twin)
    if down := [each.name for each in gateway.links.values() if each.twinned is link and each.reason]:
        return f"{down[0]} is down"
    if link is None or link.reason:
        return f"{twin} is down"
    if isinstance(link, Bridge) and (unready := link.unready_members):
        return f"{unready[0]} is {link.states[unready[0]]}"
    return None


async def find_address_conflicts(gateway: Gateway, addresses: Iterable[VirtualAddress]) -> dict[VirtualAddress, str]:
    """Returns those of the addresses that another host answers for, each with that host's MAC or GUID."""

    async def ask(each: VirtualAddress) -> list[str]:
        own = (own for link in gateway.config.twinned if link.name == each.link for own in link.addresses)
        source: IPAddress = next((own.ip for own in own if each.address in own.network), each.address)
        with probes.asker(each.link, source) as asker:
            return await asker.who_has(each.address)

    asked = list(addresses)
    answers = zip(asked, await asyncio.gather(*map(ask, asked)), strict=True)
    return {each: gateway.name_of(macs[0]) for each, macs in answers if macs}
