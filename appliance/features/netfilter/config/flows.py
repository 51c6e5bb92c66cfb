"""Declares the config section `flows`, which says when a flow is offloaded."""

from dataclasses import dataclass

from appliance.config import kinds
from appliance.config.keys import key
from appliance.config.model import Section
from appliance.core.limits import MAX_OFFLOADED_FLOWS


@dataclass(frozen=True, slots=True)
class FlowsConfig:
    offload_above: int | None = key(
        kinds.number_or_off("number of packets a second", 1, 50_000),
        "The packets a second at which a flow under NAT or the firewall bypasses Linux, or off.",
        default=200,
    )
    limit: int = key(
        kinds.number("limit", 1, MAX_OFFLOADED_FLOWS),
        "The most flows that may bypass Linux at one time.",
        default=MAX_OFFLOADED_FLOWS,
    )


FLOWS = Section(
    "flows",
    kinds.plain_mapping(FlowsConfig, "{offload_above: 200}"),
    "When flows under NAT or the firewall bypass Linux.",
    default=FlowsConfig(),
)
