"""Says what holds back a set-mtu or set-mode, and which commands would lift that.

decide.py names only the lowest limit. Here all of them are listed, so that the commands are enough when run together.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from appliance.config.model import InfinibandConfig, LinkConfig, Rule
from appliance.config.mtu_and_mode import is_too_large_for_mode
from appliance.config.scalars import Mode, format_match
from appliance.core.addresses import AddressRange, IPAddress, IPNetwork
from appliance.policy.decide import PeerFacts, explicit_mtu, wanted_mode
from appliance.policy.rules import Rules, name_of, ruled_mtu


@dataclass(frozen=True, slots=True)
class Cure:
    """A command of applianctl."""

    command: str
    target: str | None = None  # A command with a value and no target is for the hosts that are held back.
    value: str | None = None
    vrf: str | None = None  # the `vrf` of the rule that it changes


EDIT = Cure("config edit")


@dataclass(frozen=True, slots=True)
class Limit:
    mtu: int
    reason: str
    # This is the link or rule that sets the limit, or else the cure for it. It is None if the config has no say.
    holder: LinkConfig | Rule | Cure | None = None
    is_by_mode: bool = False
    router: IPAddress | None = None  # It is a limit toward this router, and not toward the destination itself.


@dataclass(frozen=True, slots=True)
class Obstacle:
    reason: str
    cures: tuple[Cure, ...]


def of_rule(rule: Rule | None, version: int | None) -> Iterator[Limit]:
    if rule and rule.mtu:
        yield Limit(mtu := ruled_mtu(rule, version), f"{name_of(rule)} sets {mtu}", rule)


def of_link(link: LinkConfig, mode_rule: Rule | None, group_mtu: int) -> Iterator[Limit]:
    """Yields the limits that a link sets for a host. `mode_rule` is the rule that decides that host's mode."""
    yield Limit(explicit_mtu(link), f"the MTU of {link.name} sets {explicit_mtu(link)}", link)
    if isinstance(link, InfinibandConfig):
        mode, source = wanted_mode(link, mode_rule)
        if mode is Mode.DATAGRAM:
            yield Limit(group_mtu, f"{source} is datagram, which carries {group_mtu}", mode_rule or link, True)


def of_peer(rules: Rules, link: LinkConfig, addresses: Iterable[IPAddress], peer: PeerFacts) -> Iterator[Limit]:
    """Yields the limits toward these addresses of the peer."""
    rules = rules.within(link.vrf)
    carried, by_what = peer.carried(in_datagrams=bool(peer.why_not_connected))
    yield Limit(carried, "; ".join(filter(None, [peer.why_not_connected, by_what])), _cure_for_fallback(peer))
    yield from of_link(link, rules.for_host("mode", peer.addresses, peer.guid), peer.datagram_mtu)
    for address in addresses:
        yield from of_rule(rules.for_host("mtu", [address], peer.guid), address.version)


def _cure_for_fallback(peer: PeerFacts) -> Cure | None:
    return EDIT if (peer.why_not_connected or "").startswith("the limit of") else None


def against_mtu(limits: Iterable[Limit], wanted: int, is_host: bool, or_auto: bool = False) -> Obstacle | None:
    """Returns what keeps the MTU below `wanted`. It offers no cure that would be of no use.

    `is_host` says that single hosts were named. With `or_auto`, a cure removes a limit instead of raising it.
    """
    below = [limit for limit in dict.fromkeys(limits) if limit.mtu < wanted]
    fixed = min((limit for limit in below if limit.holder is None), key=lambda limit: limit.mtu, default=None)
    wanted = fixed.mtu if fixed else wanted
    movable = [limit for limit in below if limit.mtu < wanted]
    reasons = dict.fromkeys(limit.reason for limit in (*movable, *filter(None, [fixed])))
    cures = dict.fromkeys(_cure(limit, wanted, is_host, or_auto) for limit in movable)
    return Obstacle("; ".join(reasons), tuple(cures)) if below else None


def _cure(limit: Limit, wanted: int, is_host: bool, or_auto: bool) -> Cure:
    holder, host = limit.holder, str(limit.router) if limit.router else None
    assert holder, "it is movable"
    if isinstance(holder, Cure):
        return holder
    command, value = ("set-mode", "auto") if limit.is_by_mode else ("set-mtu", str(wanted))
    if isinstance(holder, Rule):
        # A host's own rule overrides a wider one, and leaves the others under that alone.
        is_wide = isinstance(holder.match, IPNetwork | AddressRange) and holder.match.num_addresses > 1
        if is_wide and (is_host or host):
            return Cure(command, host, value, holder.vrf)
        return Cure(command, format_match(holder.match), "auto" if or_auto else value, holder.vrf)
    if limit.is_by_mode:
        return Cure(command, host, value)
    is_auto = isinstance(holder, InfinibandConfig) and (or_auto or is_too_large_for_mode(wanted, holder.mode))
    return Cure(command, holder.name, "auto" if is_auto else value)


def against_mode(rules: Rules, link: InfinibandConfig, peer: PeerFacts, wanted: Mode) -> Obstacle | None:
    """Returns what keeps the peer out of the mode."""
    if wanted is Mode.CONNECTED and peer.why_not_connected:
        return Obstacle(peer.why_not_connected, tuple(filter(None, [_cure_for_fallback(peer)])))
    rule = rules.within(link.vrf).for_host("mode", peer.addresses, peer.guid)
    mode, source = wanted_mode(link, rule)
    if rule and mode is not wanted:
        return Obstacle(f"{source} sets {mode}", (Cure("set-mode", format_match(rule.match), wanted, rule.vrf),))
    return None
