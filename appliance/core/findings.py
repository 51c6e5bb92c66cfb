"""The findings that checks such as `doctor` and `diagnose` report. docs/troubleshooting.md explains each cause."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass
from enum import StrEnum
from typing import Any, Literal

type Level = Literal["ok", "skipped", "warning", "problem"]


class Cause(StrEnum):
    GATEWAY = "gateway"
    LINK_DOWN = "link_down"
    LINK_SILENT = "link_silent"
    NO_SM = "no_sm"
    MISSING_PARTITION = "missing_partition"
    LIMITED_MEMBER = "limited_member"
    JOIN_REFUSED = "join_refused"
    BRIDGE_BLOCKED = "bridge_blocked"
    NO_ROUTE = "no_route"
    WRONG_VRF = "wrong_vrf"
    REVERSE_PATH = "reverse_path"
    FIREWALL = "firewall"
    NAT = "nat"
    HOST_DOWN = "host_down"
    DUPLICATE_ADDRESS = "duplicate_address"
    NO_PATH = "no_path"
    NO_RETURN_ROUTE = "no_return_route"
    ICMP_FILTERED = "icmp_filtered"
    PACKET_LOSS = "packet_loss"
    PORT_REFUSED = "port_refused"
    PORT_FILTERED = "port_filtered"
    DROPS = "drops"
    CONNECTION_FAILS = "connection_fails"
    CONNECTION_LIMIT = "connection_limit"
    MTU_TOO_LARGE = "mtu_too_large"
    MTU_TOO_SMALL = "mtu_too_small"
    HOSTS_DIFFER = "hosts_differ"
    HUGEPAGES = "hugepages"
    IOMMU = "iommu"
    NUMA = "numa"
    PCIE = "pcie"
    LINK_RATE = "link_rate"
    PORT_ERRORS = "port_errors"
    PORT_MODE = "port_mode"
    NIC_DRIVER = "nic_driver"
    PAUSE = "pause"
    DISCARDS = "discards"
    NO_EFFECT = "no_effect"
    ADAPTER = "adapter"


@dataclass(frozen=True, slots=True)
class Finding:
    subject: str
    step: str
    level: Level
    text: str
    cause: Cause | None = None
    cure: str | None = None


@dataclass(frozen=True, slots=True)
class About:
    """Makes findings that all have the same subject."""

    subject: str

    def ok(self, step: str, text: str) -> Finding:
        return Finding(self.subject, step, "ok", text)

    def skipped(self, step: str, text: str) -> Finding:
        return Finding(self.subject, step, "skipped", text)

    def warning(self, step: str, cause: Cause, text: str, cure: str | None = None) -> Finding:
        return Finding(self.subject, step, "warning", text, cause, cure)

    def problem(self, step: str, cause: Cause, text: str, cure: str | None = None) -> Finding:
        return Finding(self.subject, step, "problem", text, cause, cure)


def cause_and_cure(complaint: str) -> tuple[str, str | None]:
    """Splits a complaint from `status` at its first semicolon, into the cause and what to do about it."""
    text, _, cure = complaint.partition("; ")
    return text, cure or None


def has_problem(findings: Iterable[Finding]) -> bool:
    return any(each.level == "problem" for each in findings)


def report(findings: Iterable[Finding]) -> dict[str, Any]:
    found = list(dict.fromkeys(findings))
    levels = {each.level for each in found}
    return {
        "verdict": "problem" if "problem" in levels else "warning" if "warning" in levels else "ok",
        "causes": list(dict.fromkeys(each.cause for each in found if each.level == "problem")),
        "findings": [asdict(each) for each in found],
    }
