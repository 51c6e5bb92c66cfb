"""Works out which rule's rate applies to which addresses, as ranges that do not overlap.

The order is that of policy/rules.py. Only the dataplane knows what a default route leads to, so a range says for which
route the rule for `default` applies instead of its own.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from heapq import heappop, heappush
from ipaddress import IPv4Address, IPv6Address
from itertools import pairwise

from appliance.config.model import Rule
from appliance.config.scalars import Guid, RuleMatch
from appliance.core.addresses import AddressRange, IPAddress, IPNetwork, span_of


@dataclass(frozen=True, slots=True)
class HostRange:
    first: IPAddress
    last: IPAddress
    rule: int | None  # an index into the rules
    default_length: int | None = None


@dataclass(frozen=True, slots=True, order=True)
class _Span:
    rank: tuple[int, ...]  # The lowest wins, and no two are the same.
    first: int
    last: int
    rule: int | None
    default_length: int | None = None


def in_force(common: Iterable[Rule], own: Iterable[Rule]) -> list[Rule]:
    """Returns a VRF's rules with a rate, in the order in which they win a tie. `own` are those that name the VRF."""
    by_match: dict[RuleMatch, Rule] = {}
    for rule in (*own, *common):
        by_match.setdefault(rule.match, rule)
    return list(by_match.values())


def host_ranges(
    rules: Sequence[Rule],
    numbers: Mapping[RuleMatch, int],
    hosts: Iterable[tuple[IPAddress, Guid]],
    copies: Iterable[IPNetwork],
    version: int,
) -> list[HostRange]:
    """Returns the ranges of one IP version, in order. `numbers` has the number by which a range names each rule.

    `hosts` are the addresses of the GUIDs that have a rule. `copies` are the prefixes whose route in the dataplane is a
    copy of a default route.
    """
    kind, everything = (IPv4Address, 1 << 32) if version == 4 else (IPv6Address, 1 << 128)
    own = dict(each for each in hosts if each[0].version == version)
    spans = [_Span((0, int(address)), int(address), int(address), numbers[guid]) for address, guid in own.items()]
    for_all = None
    for place, match in enumerate(rule.match for rule in rules):
        if isinstance(match, IPNetwork | AddressRange) and match.version == version:
            first, last = span_of(match) if isinstance(match, IPNetwork) else (int(match.first), int(match.last))
            if match.num_addresses == everything:
                spans.append(_Span((3,), first, last, for_all := numbers[match], 0))
            else:
                spans.append(_Span((1, last - first, place), first, last, numbers[match]))
    for place, copy in enumerate(each for each in copies if each.version == version):
        spans.append(_Span((2, -copy.prefixlen, place), *span_of(copy), for_all, copy.prefixlen))
    return [HostRange(kind(first), kind(last), x.rule, x.default_length) for first, last, x in _winners(spans)]


def _winners(spans: list[_Span]) -> Iterator[tuple[int, int, _Span]]:
    """Yields each stretch between two ends of spans, with the span that wins there."""
    coming = sorted(spans, key=lambda span: -span.first)
    begun: list[_Span] = []
    for start, end in pairwise(sorted({edge for span in spans for edge in (span.first, span.last + 1)})):
        while coming and coming[-1].first == start:
            heappush(begun, coming.pop())
        while begun and begun[0].last < start:
            heappop(begun)
        if begun:
            yield start, end - 1, begun[0]
