"""Counts and logs what the firewall's rules decide, for those that have a `name` or `log: on`.

A hit is a flow that a rule allows, or a packet that it refuses.
"""

from collections import Counter
from collections.abc import Mapping

from appliance.capture.summary import framed, summarise
from appliance.config.model import Config
from appliance.core.logs import write_apart
from appliance.core.varlink import Json
from appliance.features.netfilter.config.firewall import FIREWALL
from appliance.features.netfilter.config.rules import FirewallRule
from appliance.features.netfilter.dropping import DROPS_GROUP, LOGGED_BYTES

COUNTER_PREFIX, LOG_PREFIX = "rule/", "rule "
LINES_FOR_EACH_RULE, LINES_IN_ALL = 10, 100  # a second

_IDENTIFIER = "appliance-firewall"


def counter_of(vrf: str | None, name: str) -> str:
    # The VRF's name is in hexadecimal, because nftables does not read every such name as part of a word.
    return f"{COUNTER_PREFIX}{(vrf or '').encode().hex()}/{name}"


def statements(vrf: str | None, number: int, rule: FirewallRule) -> str:
    """Returns what a packet that matches the rule must pass before the verdict. It is empty for most rules."""
    words = [f"counter name {counter_of(vrf, rule.name)}"] if rule.name else []
    if rule.is_logged:
        prefix = f"{LOG_PREFIX}{rule.name or number} {rule.action} {vrf or 'default'}"
        limit = f"limit rate {LINES_FOR_EACH_RULE}/second burst {LINES_FOR_EACH_RULE} packets"
        words.append(f'{limit} log group {DROPS_GROUP} prefix "{prefix}" snaplen {LOGGED_BYTES}')
    return " ".join(["ct status ! confirmed", *words] if words and not rule.denies else words)


def describe(config: Config, counters: Mapping[str, int]) -> list[Json]:
    """Describes each named rule in each of its VRFs, from the counters of our nftables table."""
    return [
        {"name": rule.name, "vrf": vrf or "default", "action": rule.action, "hits": counters[key]}
        for rule in FIREWALL.of(config).rules
        for vrf in rule.vrfs
        if rule.name and (key := counter_of(vrf, rule.name)) in counters
    ]


class RuleLog:
    """Writes hits to the journal. They stay out of applianced's events, which a flood would otherwise push out."""

    def __init__(self, counters: Counter[str]) -> None:
        self._counters = counters
        self._second, self._lines = 0, 0

    def add(self, prefix: str, packet: bytes, time: float) -> None:
        if int(time) != self._second:
            self._second, self._lines = int(time), 0
        self._lines += 1
        if self._lines > LINES_IN_ALL:
            self._counters["rule_logs_skipped"] += 1
        elif len(words := prefix.split()) == 4:
            _, rule, action, vrf = words
            where = "" if vrf == "default" else f" in VRF {vrf}"
            write_apart(_IDENTIFIER, f"rule {rule}{where}: {action} {summarise(framed(packet))}", RULE=rule, VRF=vrf)
