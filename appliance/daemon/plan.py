"""The config as it runs: with the links' leases written in, and with its conflicts made safe."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from appliance.config.advice import firewall_advice
from appliance.config.conflicts import find_conflicts, without_conflicts
from appliance.config.model import Config
from appliance.daemon.protection import inputs_of
from appliance.services.dhcp_client import Lease, with_leases

_CONFLICTS_SHOWN = 10


@dataclass(frozen=True, slots=True)
class Plan:
    config: Config = field(default_factory=Config)
    conflicts: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    inputs: object = None


def plan_for(wanted: Config, leases: Mapping[str, Lease], last: Plan) -> Plan:
    """It takes a while for a large config, unless only MTUs and modes differ from the last."""
    config = with_leases(wanted, leases)
    if (inputs := inputs_of(config)) == last.inputs:
        return replace(last, config=replace(config, nat=last.config.nat), inputs=inputs)
    conflicts = [f"config: {each.message}; {each.hint}" for each in find_conflicts(config)[:_CONFLICTS_SHOWN]]
    return Plan(without_conflicts(config), conflicts, firewall_advice(config), inputs)
