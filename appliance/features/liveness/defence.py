"""Looks for other hosts that have our addresses, defends the addresses, and names the claimants."""

import asyncio
from collections import Counter, defaultdict, deque
from contextlib import suppress
from itertools import islice

from appliance.core.addresses import IPAddress, IPInterface
from appliance.core.errors import Refused
from appliance.core.logs import log
from appliance.core.timers import now
from appliance.fabric.sa.nodes import NodeQuery, NodeRecord
from appliance.features.liveness.claims import Claim
from appliance.features.liveness.ear import Heard
from appliance.features.liveness.partners import PartnerMacs
from appliance.features.liveness.prober import Prober
from appliance.gateway.gateway import Gateway
from appliance.linux.mirror import AddressState, NeighbourKey
from appliance.linux.twins import add_again, read_interfaces

# So many addresses of a link are probed in each search. The link's own come first, and a NAT pool's take turns.
_PER_SEARCH, _OF_POOL = 8, 4
_MOST_CLAIMS = 64  # on one twin, so that one tenant's hosts cannot hide a claim on another's link
# A partner's dataplane goes on answering while its applianced is stopped and sends no hellos.
_FELLOW_MEMORY = 300.0


class Defence:
    def __init__(self, gateway: Gateway, prober: Prober, tasks: asyncio.TaskGroup) -> None:
        self._gateway = gateway
        self._prober = prober
        self._tasks = tasks
        self._claims: dict[NeighbourKey, Claim] = {}
        self._claims_on: Counter[str] = Counter()  # by twin
        self._descriptions: dict[str, str | None] = {}  # by the claimant's MAC
        self._fellows: dict[tuple[str, str], float] = {}  # when a MAC was last known to be a partner's, by twin
        self._turns: dict[tuple[str, bool], deque[IPAddress]] = {}

    def _own(self) -> dict[NeighbourKey, tuple[IPInterface, AddressState]]:
        own = (
            (twin, *each)
            for twin in self._gateway.mirror.addresses
            for each in self._prober.own_addresses(twin).items()
        )
        return {(twin, address.ip): (address, state) for twin, address, state in own}

    def on_heard(self, heard: list[tuple[str, Heard]]) -> None:
        gateway, own, time = self._gateway, self._own(), now()
        partners = PartnerMacs(gateway)
        self._fellows = {each: then for each, then in self._fellows.items() if time - then < _FELLOW_MEMORY}
        ours = {link.mac for link in gateway.links_and_bridges.values()}
        for key, mac in [((twin, each.address), each.mac) for twin, each in heard if each.mac and each.mac not in ours]:
            if (
                key in own
                and not self._is_fellow(key, mac, partners)
                and (claim := self._claim_to(key, own[key][0], time))
            ):
                claim.mac, claim.last, claim.is_partner = mac, time, partners.has(key[0], mac)
        # Linux has given up an IPv6 address that another host had first, but does not say which host.
        for key, (address, state) in own.items():
            if state is AddressState.DUPLICATE:
                self._claim_to(key, address, time)

    def _is_fellow(self, key: NeighbourKey, mac: str, partners: PartnerMacs) -> bool:
        """Returns whether a partner is answering for an address that we balance with it."""
        gateway = self._gateway
        link, peer = gateway.find(key[0]), gateway.peers.by_mac.get(mac)
        ports = (port for claim in gateway.runtime.pairing.port_claims() for port in claim.ports)
        if not (link and key[1] in link.balanced):
            return False
        if peer.address.guid in ports if peer else partners.has(key[0], mac):
            self._fellows[key[0], mac] = now()
        return (key[0], mac) in self._fellows

    def _claim_to(self, key: NeighbourKey, address: IPInterface, time: float) -> Claim | None:
        if key not in self._claims and self._claims_on[key[0]] < _MOST_CLAIMS and (link := self._gateway.find(key[0])):
            is_shared = key[1] in link.virtual or bool(address in link.pool and self._gateway.config.virtual_groups)
            self._claims[key] = Claim(is_shared, time, time)
            self._claims_on[key[0]] += 1
        return self._claims.get(key)

    def take_turn(self) -> None:
        """Call this once a second."""
        own, time = self._own() if self._claims else {}, now()
        self._claims = {key: claim for key, claim in self._claims.items() if key in own}
        for key, claim in list(self._claims.items()):
            address, state = own[key]
            if state is AddressState.USABLE and claim.is_to_defend(time):
                claim.defended = time
                self._prober.announce(key)
                self._gateway.runtime.counters["addresses_defended"] += 1
                if not claim.is_over(time):
                    log.warning("defending our address", link=key[0], address=key[1], against=self._name_of(claim))
            if not claim.is_over(time):
                self._prober.ask_for_own(key)
                self._describe(claim)
                continue
            del self._claims[key]
            if claim.is_conflict:
                log.info("the other host has given up our address", link=key[0], address=key[1])
            if state is AddressState.DUPLICATE:
                self._tasks.create_task(self._try_again(key[0], address))
        macs = {claim.mac for claim in self._claims.values()}
        self._descriptions = {mac: text for mac, text in self._descriptions.items() if mac in macs}
        self._claims_on = Counter(twin for twin, _ in self._claims)
        claimants = defaultdict[str, dict[IPAddress, str]](dict)
        for (twin, claimed), claim in self._claims.items():
            if claim.is_conflict:
                claimants[twin][claimed] = self._name_of(claim)
        for name, link in self._gateway.links_and_bridges.items():
            link.claimants = claimants[name]

    async def _try_again(self, twin: str, address: IPInterface) -> None:
        if (link := self._gateway.find(twin)) and link.index:
            with suppress(Refused):  # The address or the twin has gone meanwhile.
                await self._gateway.runtime.kernel.run(add_again, link.index, address)

    def search(self) -> None:
        """Probes for our addresses. A host that is given one by hand announces nothing, and answers others unseen."""
        turns = {}
        for twin, link in self._gateway.links_and_bridges.items():
            own = self._prober.own_addresses(twin) if not link.reason else {}
            for is_pool, most in ((False, _PER_SEARCH), (True, _OF_POOL)):
                wanted = {each.ip for each in own if (each in link.pool) == is_pool and not each.is_link_local}
                waiting = [each for each in self._turns.get((twin, is_pool), ()) if each in wanted]
                turn = turns[twin, is_pool] = deque([*wanted.difference(waiting), *waiting])
                for address in islice(turn, most):
                    self._prober.ask_for_own((twin, address))
                turn.rotate(-most)
        self._turns = turns

    def _name_of(self, claim: Claim) -> str:
        name, description = self._gateway.name_of(claim.mac or "a host"), self._descriptions.get(claim.mac or "")
        return f"our partner {name}" if claim.is_partner else f'{name} "{description}"' if description else name

    def _describe(self, claim: Claim) -> None:
        if claim.mac and claim.mac not in self._descriptions:
            self._descriptions[claim.mac] = None
            self._tasks.create_task(self._fetch_description(claim.mac))

    async def _fetch_description(self, mac: str) -> None:
        runtime, peer = self._gateway.runtime, self._gateway.peers.by_mac.get(mac)
        with suppress(TimeoutError, Refused):
            if peer is None:
                own = (each for each in (await runtime.kernel.run_aside(read_interfaces)).values() if each.mac == mac)
                self._descriptions[mac] = next((f"our own {each.name}, which lacks arp_ignore=1" for each in own), None)
            elif port := peer.link.port:
                record = await runtime.inquiries.ask(port, NodeQuery(peer.address.guid), NodeRecord)
                self._descriptions[mac] = record.description if record else None
