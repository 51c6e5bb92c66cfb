"""Works out the config that actually runs, by adding DHCP leases and included files, and making conflicts safe."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from appliance.config.checks import find_conflicts, section_warnings, without_conflicts
from appliance.config.leases import Lease, with_leases
from appliance.config.model import Config
from appliance.config.store import IncludedFiles

_CONFLICTS_SHOWN = 10


@dataclass(frozen=True, slots=True)
class Plan:
    config: Config = field(default_factory=Config)
    conflicts: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    inputs: object = None


def plan_for(wanted: Config, leases: Mapping[str, Lease], files: IncludedFiles, last: Plan) -> Plan:
    """Returns the plan for a config. That is slow for a large one, unless only MTUs and modes differ from `last`."""
    config = with_leases(wanted, leases)
    for section in wanted.sections:
        config = section.with_included(config, files)
    if (inputs := config.without_sizes()) == last.inputs:
        return replace(last, config=replace(config, sections=last.config.sections), inputs=inputs)
    conflicts = [f"config: {each.message}; {each.hint}" for each in find_conflicts(config)[:_CONFLICTS_SHOWN]]
    return Plan(without_conflicts(config), conflicts, section_warnings(config), inputs)
