"""Deals the hosts of a balanced group into shares, and gives each gateway its priority for each share.

Each gateway has one of four places. The twelve shares rank the places in the twelve even permutations, so any two,
three or four gateways win equal numbers of shares. When a gateway comes or goes, only its own shares move.
"""

from collections.abc import Collection, Iterable

from appliance.core.limits import SHARE_COUNT

PLACES = 4
# Any four shares in a row have different first choices. So hosts with consecutive GUIDs are spread well too.
_RANKINGS = (
    *((0, 1, 2, 3), (1, 0, 3, 2), (2, 0, 1, 3), (3, 1, 0, 2)),
    *((0, 2, 3, 1), (1, 2, 0, 3), (2, 3, 0, 1), (3, 2, 1, 0)),
    *((0, 3, 1, 2), (1, 3, 2, 0), (2, 1, 3, 0), (3, 0, 2, 1)),
)
# These are far apart, because a backup waits the longer the lower its priority is.
_PRIORITIES = (250, 170, 90, 10)


def share_of(host: int, turn: int = 0) -> int:
    """Returns the share of the host with this GUID or MAC, for the link's address with the number `turn`.

    The sum of the digits spreads a series of GUIDs well, even one that rises in steps of four. Each further address
    turns the shares by one, so a router that uses several of them as next hops reaches several gateways.
    """
    digits = turn
    while host:
        host, digit = divmod(host, SHARE_COUNT)
        digits += digit
    return digits % SHARE_COUNT


def mask_of(shares: Iterable[int], turn: int) -> int:
    """Returns the shares as the dataplane wants them, which knows nothing of turns."""
    return sum(1 << (share - turn) % SHARE_COUNT for share in shares)


def priority(share: int, place: int) -> int:
    return _PRIORITIES[_RANKINGS[share].index(place)]


def choose_place(own: int | None, of_seniors: Collection[int], of_all: Collection[int]) -> int | None:
    """Keeps our place unless a senior partner has it too. Returns None if all are taken.

    Two gateways with one place only spread the hosts unevenly, since VRRP still gives each share one owner.
    """
    if own is not None and own not in of_seniors:
        return own
    return next((place for place in range(PLACES) if place not in of_all), None)
