"""Writes nftables matches against lists of values, in such a way that thousands of lists load in linear time.

Linux finds a set by comparing its name with that of every other set, so the time to load grows with the square of the
number of sets. To keep that number low, equal lists share a set, and short lists are written into the rule. If there
are still too many sets, several lists share one map.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import batched, pairwise

from appliance.linux.netfilter.nft_table import Item, braced

type Spans = Sequence[tuple[int, int]]  # The spans are in ascending order, and do not overlap or touch.

_LONGEST_INLINE = 6
_PLAIN_SETS = 200
# A longer list always gets its own set, because a map's elements take more memory and few lists can be that long.
_LONGEST_SHARED = 500
_LISTS_PER_MAP = 8  # Larger maps load more slowly.


@dataclass(frozen=True, slots=True)
class Kind:
    name: str  # the type's name in nftables
    text: Callable[[int], str]

    def span(self, first: int, last: int) -> str:
        return self.text(first) if first == last else f"{self.text(first)}-{self.text(last)}"

    def spans(self, spans: Iterable[tuple[int, int]]) -> list[str]:
        return [self.span(*each) for each in spans]


class Lists:
    def __init__(self, suffix: str) -> None:
        self._suffix = suffix
        self._sets: dict[tuple[str, str], str] = {}  # each set's name, keyed by its type and its elements
        self._shared: defaultdict[Kind, dict[Spans, int]] = defaultdict(dict)  # the number of each list in the maps

    def one_of(self, kind: str, values: Sequence[str]) -> str:
        if len(values) == 1:
            return values[0]
        return "@" + self._sets.setdefault((kind, braced(values)), f"s{len(self._sets)}_{self._suffix}")

    def test(self, kind: Kind, spans: Spans, is_negated: bool = False) -> str:
        """Returns the part of a rule that tests whether a field is in the spans. `%(field)s` stands for the field."""
        if len(spans) <= _LONGEST_INLINE:
            gaps = [(before[1] + 1, after[0] - 1) for before, after in pairwise(spans)]
            within = [] if is_negated else [kind.span(spans[0][0], spans[-1][1])]
            outside = (f"!= {each}" for each in kind.spans(spans if is_negated else gaps))
            return " ".join(f"%(field)s {each}" for each in (*within, *outside))
        if is_negated or len(self._sets) < _PLAIN_SETS or len(spans) > _LONGEST_SHARED:
            return f"%(field)s {'!= ' * is_negated}{self.one_of(f'{kind.name}; flags interval', kind.spans(spans))}"
        lists = self._shared[kind]
        number, bit = divmod(lists.setdefault(tuple(spans), len(lists)), _LISTS_PER_MAP)
        # The map returns one bit for each list that contains the value. The packet's priority serves as a variable
        # here. That is safe, because our rules set the priority again afterwards.
        return f"meta priority set %(field)s map @{self._map_name(kind, number)} meta priority & {1 << bit} != 0"

    def _map_name(self, kind: Kind, number: int) -> str:
        return f"{kind.name}{number}_{self._suffix}"

    def items(self) -> Iterator[tuple[str, Item]]:
        for (type_name, elements), name in self._sets.items():
            yield f"set {name}", Item(f"type {type_name}", f"elements = {elements}")
        for kind, lists in self._shared.items():
            for number, some in enumerate(batched(lists, _LISTS_PER_MAP, strict=False)):
                values = (f"{kind.span(first, last)} : {bits}" for first, last, bits in _overlay(some))
                declaration = f"type {kind.name} : classid; flags interval"
                yield f"map {self._map_name(kind, number)}", Item(declaration, f"elements = {braced(values)}")


def _overlay(lists: Iterable[Spans]) -> Iterator[tuple[int, int, int]]:
    """Splits the lists into spans whose values are all in the same lists. Yields each with those lists' bits."""
    changes: defaultdict[int, int] = defaultdict(int)
    for bit, spans in enumerate(lists):
        for first, last in spans:
            changes[first] ^= 1 << bit
            changes[last + 1] ^= 1 << bit
    bits = 0
    for first, end in pairwise(sorted(changes)):
        if bits := bits ^ changes[first]:
            yield first, end - 1, bits
