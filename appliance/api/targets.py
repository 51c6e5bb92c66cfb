"""Works out which links, rules and peers are meant by the targets that an administrator has typed."""

import asyncio
import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from ipaddress import ip_network

from appliance.api import reports
from appliance.config import values
from appliance.config.edit import Targets
from appliance.config.model import DEFAULT_VRF, Config
from appliance.config.scalars import DefaultRoutes, Guid, Match, Target
from appliance.core import hostlists
from appliance.core.addresses import AddressRange, IPAddress, address_order, format_guid
from appliance.core.errors import Refused, abridged, suggestion, unknown_vrf
from appliance.core.limits import MAX_PEERS
from appliance.core.varlink import Json
from appliance.gateway.descriptions import Descriptions
from appliance.gateway.feature_set import FeatureSet
from appliance.gateway.gateway import Gateway
from appliance.gateway.sessions import Sessions
from appliance.peers.peers import Peer
from appliance.policy.names import HostNames
from appliance.runtime.running import RunningConfig

MAX_TARGETS = MAX_PEERS
_MAX_COVERED = 4 * MAX_PEERS  # A peer counts once for each target that covers it.
_PEERS_PER_TURN = 100
# A word that starts like this is a mistaken address or GUID, and no host can claim it as its name.
_LIKE_AN_ADDRESS = re.compile(r"0x|guid:|[0-9]+\.[0-9]|[0-9a-f]{0,4}:", re.IGNORECASE)
_SAFE_IN_A_SHELL = re.compile(r"[a-z0-9][a-z0-9_.-]*")


class PeerIndex:
    """Finds the peers of many targets without passing over all peers for each."""

    def __init__(self, gateway: Gateway, vrf: str | None = None) -> None:
        """Knows the peers in the VRF with that name, or else all."""
        peers = (each for each in gateway.peers.by_mac.values() if vrf in {None, each.link.config.vrf or DEFAULT_VRF})
        addresses = {peer: [*map(address_order, gateway.peers.addresses_of(peer))] for peer in peers}
        self.all = sorted(addresses, key=lambda peer: (not addresses[peer], addresses[peer], peer.address.guid))
        self._by_address = sorted((each, place) for place, peer in enumerate(self.all) for each in addresses[peer])
        self._by_name: dict[str | Guid, list[int]] = {}
        for place, peer in enumerate(self.all):
            names: set[str | Guid] = {peer.link.name, peer.link.twinned.name, Guid(peer.address.guid)}
            for name in names:
                self._by_name.setdefault(name, []).append(place)

    def of(self, target: Target) -> list[Peer]:
        """Returns the target's peers, sorted by address. The default routes have none."""
        if isinstance(target, DefaultRoutes):
            return []
        if isinstance(target, str | Guid):
            places = self._by_name.get(target, [])
        else:
            first, last = (target.first, target.last) if isinstance(target, AddressRange) else (target[0], target[-1])
            start = bisect_left(self._by_address, address_order(first), key=lambda each: each[0])
            end = bisect_right(self._by_address, address_order(last), key=lambda each: each[0])
            places = sorted({place for _, place in self._by_address[start:end]})
        return [self.all[place] for place in places]

    def of_each(self, targets: Iterable[Target]) -> dict[Target, list[Peer]]:
        found, covered = {}, 0
        for target in targets:
            found[target] = self.of(target)
            if (covered := covered + len(found[target])) > _MAX_COVERED:
                raise Refused("the targets overlap too much", "name each host once")
        return found


@dataclass(frozen=True)
class TargetFinder:
    running: RunningConfig
    sessions: Sessions
    features: FeatureSet
    descriptions: Descriptions

    async def find(self, words: Sequence[str], vrf: str | None, may_ask: bool = False) -> Targets:
        """Returns the targets, each with the host's name if it was given by one. If any word names nothing, it refuses.

        With `may_ask`, the subnet manager is asked for missing descriptions, whether the hosts found still have their
        names, and again before a name is given up.
        """
        config = self.running.config
        if len(words) > MAX_TARGETS:
            raise _too_many()
        spelt = [_spelt_out(config, word.strip()) for word in words]
        if all(spelt):
            return dict.fromkeys(filter(None, spelt))
        if may_ask:
            await self.descriptions.fetch_missing(self.sessions.running()[0])
        names = await self.names(vrf)
        found, unknown = await asyncio.to_thread(_find, config, names, words)
        if may_ask and (named := {each.value for each, name in found.items() if name and isinstance(each, Guid)}):
            known = self.descriptions.all()
            await self.descriptions.fetch_again(self.sessions.running()[0], named)
            if self.descriptions.all() != known:
                names = await self.names(vrf)
                found, unknown = await asyncio.to_thread(_find, config, names, words)
        if unknown and may_ask:
            await self.descriptions.fetch_oldest(self.sessions.running()[0])
            names = await self.names(vrf)
            found, unknown = await asyncio.to_thread(_find, config, names, words)
        if unknown:
            raise await asyncio.to_thread(_unknown, config, names, unknown, found)
        return found

    async def names(self, vrf: str | None = None) -> HostNames:
        """A lease's name counts only in its own VRF, which by default is the default one."""
        leases = [lease for feature in self.features for lease in await feature.host_names(vrf or DEFAULT_VRF)]
        gateway = self.sessions.gateway
        index = PeerIndex(gateway, vrf or DEFAULT_VRF) if gateway and leases else None

        def match_for(client: Guid | IPAddress) -> Match:
            """A GUID is preferred, because it covers IPv6 too, and outlasts the lease."""
            if isinstance(client, Guid):
                return client
            peers = index.of(ip_network(client)) if index else []
            return Guid(peers[0].address.guid) if len(peers) == 1 else ip_network(client)

        return HostNames(self.descriptions.all(), ((name, match_for(client)) for name, client in leases))


def _link_names(config: Config) -> list[str]:
    return [link.name for link in (*config.links, *config.bridges)]


def _spelt_out(config: Config, word: str) -> Target | None:
    """Returns the target if the word is a link or a rule's match. These come first, whatever a host calls itself."""
    if word in _link_names(config):
        return word
    with suppress(Refused):
        return values.parse_rule_match(word)
    return None


def _find(config: Config, names: HostNames, words: Iterable[str]) -> tuple[dict[Target, str | None], list[str]]:
    """Returns the targets, and the names that stand for none."""
    found: dict[Target, str | None] = {}
    unknown, count = [], 0

    def add(word: str) -> bool:
        if target := _spelt_out(config, word):
            found.setdefault(target, None)
            return True
        matches = [] if _LIKE_AN_ADDRESS.match(word) else names.find(word)
        found.update(dict.fromkeys(matches, " ".join(word.split())))
        return bool(matches)

    for word in map(str.strip, words):
        # A description may itself hold commas or brackets, so the whole word is tried first.
        listed = [] if add(word) else hostlists.expand(word, MAX_TARGETS) or [word]
        if (count := count + max(len(listed), 1)) > MAX_TARGETS:
            raise _too_many()
        unknown += [name for name in listed if not add(name)]
    return found, list(dict.fromkeys(unknown))


def _too_many() -> Refused:
    return Refused(f"a command can have only {MAX_TARGETS} targets", "name fewer, or use a prefix")


def _unknown(config: Config, names: HostNames, unknown: list[str], found: Targets) -> Refused:
    for word in filter(_LIKE_AN_ADDRESS.match, unknown):
        try:
            values.parse_match(word)
        except Refused as refusal:
            return refusal
    known = [name for name in found.values() if name]
    # The closest name to a host that is missing from a list is usually just its neighbour there, which is no help.
    choices = {*_link_names(config), "default", *names.all} - {*map(str.lower, known)}
    usual = 'a host is known once it has spoken to the gateway; see "applianctl peers", or give its address or GUID'
    hint = suggestion(unknown[0], sorted(choices), usual)
    if len(unknown) == 1 and not known:
        return Refused(f"there is no link called {unknown[0] or '""'}, and no host of that name is known", hint)
    message = f"no link or known host is called {abridged(hostlists.compress(unknown), 'or')}"
    return Refused(
        f"{message}; of those named, only {abridged(hostlists.compress(known))} can be found" if known else message,
        hint,
    )


async def list_peers(finder: TargetFinder, target: str | None = None, vrf: str | None = None) -> list[Json]:
    if vrf is not None and vrf not in (known := (DEFAULT_VRF, *finder.running.config.vrfs)):
        raise unknown_vrf(vrf, known)
    targets = None if target is None else await finder.find([target], vrf)
    gateway, _ = finder.sessions.running()
    index = PeerIndex(gateway, vrf)
    wanted: dict[Peer, Target | None] = dict.fromkeys(index.all)
    if targets is not None:
        if DefaultRoutes() in targets:
            raise Refused("the default routes have no peers", 'see "applianctl routes"')
        wanted = {peer: each for each, peers in index.of_each(targets).items() for peer in peers}
    described = []
    for peer in (peer for peer in index.all if peer in wanted):
        figures = reports.peer(gateway, peer, as_match(wanted[peer]))
        described.append(figures | {"description": finder.descriptions.of(peer.address.guid)} | _rates(gateway, peer))
        if len(described) % _PEERS_PER_TURN == 0:
            await asyncio.sleep(0)
    return described


def _rates(gateway: Gateway, peer: Peer) -> Json:
    rules, guid = gateway.peers.rules.within(peer.link.config.vrf), peer.address.guid
    found = (rules.for_host("rate", [address], guid) for address in gateway.peers.addresses_of(peer))
    return {"rates": [{"rule": x.title, "rate_bps": x.rate.bits} for x in dict.fromkeys(found) if x and x.rate]}


def as_match(target: Target | None) -> Match | None:
    return target if isinstance(target, Match) else None


async def list_targets(finder: TargetFinder) -> list[str]:
    """Lists the words to complete. A shell may act on them, so only the plainest names of hosts are among them."""
    found = _link_names(finder.running.config)
    if gateway := finder.sessions.gateway:
        for peer in gateway.peers.by_mac.values():
            found += [*map(str, gateway.peers.addresses_of(peer)), format_guid(peer.address.guid)]
    return list(dict.fromkeys([*found, *filter(_SAFE_IN_A_SHELL.fullmatch, (await finder.names()).all)]))
