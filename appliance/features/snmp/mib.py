"""Turns what applianced reports into the objects and traps of IF-MIB and of IPOIB-GATEWAY-MIB. It does no I/O."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from appliance.core.varlink import Json
from appliance.features.snmp.agentx import Objects, Oid, Syntax, Value

# The project has no enterprise number. Under this arc, anyone may use the eight parts of a UUID of their own.
GATEWAY = (1, 3, 6, 1, 4, 1, 54392, 3, 21439, 54552, 32944, 18563, 46457, 60971, 41662, 503)
_INTERFACES, _IF_MIB = (1, 3, 6, 1, 2, 1, 2), (1, 3, 6, 1, 2, 1, 31)
SUBTREES = _INTERFACES, _IF_MIB, GATEWAY

_ENTRY, _X_ENTRY = (*_INTERFACES, 2, 1), (*_IF_MIB, 1, 1, 1)
_TRAP_NAME = (1, 3, 6, 1, 6, 3, 1, 1, 4, 1, 0)
_LINK_DOWN, _LINK_UP = ((1, 3, 6, 1, 6, 3, 1, 1, 5, number) for number in (3, 4))
_HEALTH_CHANGED, _ROLE_CHANGED, _SHARES_CHANGED = ((*GATEWAY, 0, number) for number in (1, 2, 3))
_HEALTH, _PROBLEM, _GROUP, _ROLE, _SHARES = ((*GATEWAY, 1, number, 0) for number in range(1, 6))
_HEALTHS = {"ok": 1, "standby": 2, "degraded": 3, "down": 4}
_UP, _DOWN, _UNKNOWN = 1, 2, 4
# These are the columns of each counter, in ifTable for 32 bits and in ifXTable for 64.
_COLUMNS = {
    "in_octets": (10, 6),
    "in_packets": (11, 7),
    "in_discards": (13, None),
    "out_octets": (16, 10),
    "out_packets": (17, 11),
}

type Trap = list[tuple[Oid, Value]]


def _text(text: object) -> Value:
    return Syntax.TEXT, str(text).encode()[:255].decode(errors="ignore").encode()


@dataclass
class _Total:
    """A counter that never falls. A manager would take the restart of the dataplane for a wrap, and see a spike."""

    last: int = 0
    earlier: int = 0

    def follow(self, count: int) -> None:
        # A count also falls a little when packets that were queued for a port are dropped after all.
        if count < self.last // 2:
            self.earlier, self.last = self.earlier + self.last, count
        self.last = max(self.last, count)


@dataclass
class _Interface:
    facts: Json
    state: int
    told: int  # the last state other than unknown, of which the receivers of traps know
    changed: int = 0  # the sysUpTime when the state last changed
    totals: dict[str, _Total] = field(default_factory=dict)

    def objects(self) -> Iterator[tuple[Oid, Value]]:
        facts, index = self.facts, self.facts["index"]
        speed = facts["speed_mbps"] or 0
        plain: dict[int, Value] = {
            1: (Syntax.INTEGER, index),
            2: _text(facts["name"]),
            3: (Syntax.INTEGER, facts["type"]),
            4: (Syntax.INTEGER, facts["mtu"] or 0),
            5: (Syntax.GAUGE, min(speed * 10**6, 2**32 - 1)),
            6: (Syntax.TEXT, bytes.fromhex((facts["link_address"] or "").replace(":", ""))),
            7: (Syntax.INTEGER, _UP),
            8: (Syntax.INTEGER, self.state),
            9: (Syntax.TICKS, self.changed),
        }
        alias = "" if facts["vrf"] == "default" else f"VRF {facts['vrf']}"
        extended: dict[int, Value] = {1: _text(facts["name"]), 15: (Syntax.GAUGE, speed), 18: _text(alias)}
        for name, total in self.totals.items():
            short, long = _COLUMNS[name]
            plain[short] = Syntax.COUNTER32, total.earlier + total.last
            extended |= {long: (Syntax.COUNTER64, total.earlier + total.last)} if long else {}
        for entry, columns in (_ENTRY, plain), (_X_ENTRY, extended):
            yield from (((*entry, column, index), value) for column, value in columns.items())


class Mib:
    """Keeps the latest reports. Each method takes a report, and adds to `traps` what has changed by it."""

    def __init__(self) -> None:
        self.traps: list[Trap] = []
        self._interfaces: dict[str, _Interface] = {}
        self._health: dict[Oid, Value] = {}
        self._objects: Objects | None = None
        self._in_groups: dict[tuple[int, Oid], Value] = {}  # the role and the shares, by the group's ID

    @property
    def objects(self) -> Objects:
        if self._objects is None:
            values = {name: value for each in self._interfaces.values() for name, value in each.objects()}
            count: Value = Syntax.INTEGER, len(self._interfaces)
            self._objects = Objects(values | self._health | {(*_INTERFACES, 1, 0): count})
        return self._objects

    def on_interfaces(self, found: list[Json] | None, uptime: int) -> None:
        """None means that applianced does not answer. The dataplane may well go on forwarding then."""
        self._objects = None
        if found is None:
            for each in self._interfaces.values():
                self._set_state(each, _UNKNOWN, uptime)
            return
        known, self._interfaces = self._interfaces, {}
        for facts in found:
            state = {True: _UP, False: _DOWN, None: _UNKNOWN}[facts["is_up"]]
            interface = self._interfaces[facts["name"]] = known.get(facts["name"]) or _Interface(facts, state, state)
            interface.facts = facts
            self._set_state(interface, state, uptime)
            for name, count in facts["counters"].items():
                interface.totals.setdefault(name, _Total()).follow(count)

    def on_health(self, health: str, problem: str) -> None:
        before, self._objects = self._health.get(_HEALTH), None
        self._health = {_HEALTH: (Syntax.INTEGER, _HEALTHS[health]), _PROBLEM: _text(problem)}
        if before not in {None, self._health[_HEALTH]}:
            self._trap(_HEALTH_CHANGED, self._health)

    def on_event(self, event: Json, uptime: int) -> None:
        """The events show even a flap that is over before the next report."""
        details = event["details"]
        match event["event"]:
            case "link up" if details["link"] in self._interfaces:
                self._set_state(self._interfaces[details["link"]], _UP, uptime)
            # A link that is only starting is reported as down too, but at the level "info".
            case "link down" if details["link"] in self._interfaces and event["level"] != "info":
                self._set_state(self._interfaces[details["link"]], _DOWN, uptime)
            case "role changed":
                self._set_in_group(int(details["group"]), _ROLE_CHANGED, _ROLE, _text(details["role"]))
            case "shares changed":
                shares = Syntax.INTEGER, int(details["shares"])
                self._set_in_group(int(details["group"]), _SHARES_CHANGED, _SHARES, shares)

    def on_groups(self, groups: list[Json]) -> None:
        for group in groups:
            self._in_groups.setdefault((group["id"], _ROLE), _text(group["role"]))
            self._in_groups.setdefault((group["id"], _SHARES), (Syntax.INTEGER, len(group["shares"] or ())))

    def _set_in_group(self, group: int, trap: Oid, name: Oid, value: Value) -> None:
        """An applianced that has restarted reports what it finds as a change."""
        if self._in_groups.get((group, name)) != value:
            self._in_groups[group, name] = value
            self._trap(trap, {_GROUP: (Syntax.INTEGER, group), name: value})

    def _set_state(self, interface: _Interface, state: int, uptime: int) -> None:
        if state != interface.state:
            interface.state, interface.changed, self._objects = state, uptime, None
        if state not in {_UNKNOWN, interface.told}:
            interface.told, index, own = state, interface.facts["index"], dict(interface.objects())
            names = [(*_ENTRY, column, index) for column in (1, 7, 8, 2)]
            self._trap(_LINK_UP if state == _UP else _LINK_DOWN, {name: own[name] for name in names})

    def _trap(self, name: Oid, values: dict[Oid, Value]) -> None:
        self.traps.append([(_TRAP_NAME, (Syntax.OID, name)), *values.items()])
