"""Finds the settings that cannot work with `balance: on`."""

from collections.abc import Iterator

from appliance.config.claims import Conflict, VirtualGroup
from appliance.config.model import Config
from appliance.config.scalars import Mss

_APART = "a flow's two directions may pass different gateways"


def with_balance(config: Config, group: VirtualGroup, failback: int | None) -> Iterator[Conflict]:
    """A host's share decides where it sends, but nothing makes the answers come back by the same gateway."""
    translates = Mss.TRANSLATE in {config.mss, *(rule.mss for rule in config.rules)}
    for is_used, what in (
        (config.has("nat"), '"nat"'),
        (config.has("firewall"), '"firewall"'),
        (translates, '"mss: translate"'),
    ):
        if is_used:
            message = f'with "balance", {_APART}, and {what} must see both'
            yield Conflict(group, "balance", message, "remove one of the two, or divide the hosts between two groups")
    for bridge in (each.name for each in config.bridges if each.name in group.links):
        message = f"{bridge} is a bridge, and two gateways that bridge at once would make a loop"
        yield Conflict(group, "balance", message, 'remove "balance", or route between the links')
    if failback is None:
        message = 'with "failback: off", the first gateway to start would keep all the hosts'
        yield Conflict(group, "balance", message, 'give "failback" a number of seconds')
