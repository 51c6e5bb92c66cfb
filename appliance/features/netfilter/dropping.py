"""Writes the nftables rules that drop a packet, and that log a few such packets for `applianctl drops`.

Each reason has a chain of its own, because a limit in the rule that matches would also limit the drop. A packet that
passes never enters these chains.
"""

from collections.abc import Iterable

from appliance.capture.drops import DROP_CHAIN
from appliance.linux.netfilter.nft_table import Item, chain

DROPS_GROUP = 7301  # This is the nflog group to which the samples go.

_LIMIT = "limit rate 20/second burst 32 packets"
# This holds an ICMPv6 error with the headers of the packet that it quotes.
LOGGED_BYTES = 128


def logged(reason: str) -> str:
    """Returns statements that log the packet, unless too many have been. They must be the last of their rule."""
    return f'{_LIMIT} log group {DROPS_GROUP} prefix "{reason}" snaplen {LOGGED_BYTES}'


def dropped(reason: str, verdict: str = "drop") -> str:
    """Returns the statements that count and drop a packet. The chain for that verdict must be in the table."""
    return f"counter name {reason} goto {_chain_name(reason, verdict)}"


def drop_chains(reasons: Iterable[str], verdict: str = "drop") -> dict[str, Item]:
    return {f"chain {_chain_name(reason, verdict)}": chain(logged(reason), verdict) for reason in reasons}


def rejecting_chain(reason: str, is_final: bool) -> dict[str, Item]:
    """Until a change is final, a packet of a flow that is open is only dropped, because a reset could not be undone."""
    match = "" if is_final else "ct status ! confirmed"
    answers = f"{match} meta l4proto tcp reject with tcp reset", f"{match} reject with icmpx admin-prohibited"
    return {f"chain {_chain_name(reason, 'drop')}": chain(logged(reason), *answers, "drop")}


def _chain_name(reason: str, verdict: str) -> str:
    return DROP_CHAIN + reason + ("" if verdict == "drop" else f"_and_{verdict}")
