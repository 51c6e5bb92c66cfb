"""Explains the SA's status codes in words for an administrator."""

from appliance.core.addresses import PARTITION_MASK
from appliance.fabric.mad import MTU_BYTES, RATE_GBPS
from appliance.fabric.port import Port
from appliance.fabric.sa.records import MemberRecord, Status

_MEANINGS: dict[int, str] = {
    Status.SILENT: "the subnet manager does not answer",
    Status.BUSY: "the subnet manager is busy",
    Status.NO_RESOURCES: "the subnet manager has run out of multicast LIDs",
    Status.INVALID_REQUEST: "the subnet manager finds the request invalid; its log says why",
    Status.INVALID_GID: "the subnet manager does not know our GID's subnet prefix",
    Status.DENIED: "the subnet manager's policy forbids it",
}


def explain(status: int) -> str:
    return _MEANINGS.get(status, f"the subnet manager answers with status {status:#06x}")


def explain_path(status: int) -> str:
    if status == Status.NO_RECORDS:
        return "the subnet manager has no path to it: it is gone, or shares no partition with us"
    return explain(status)


def explain_broadcast(status: int, port: Port, pkey: int, group: MemberRecord | None = None) -> str:
    partition = f"partition {pkey & PARTITION_MASK:#06x}"
    if status == Status.INSUFFICIENT_COMPONENTS:
        return f'{partition} has no broadcast group; add "ipoib" to its line in partitions.conf'
    if group and MTU_BYTES[group.mtu] > port.mtu:
        code = next((code for code, size in MTU_BYTES.items() if size == port.mtu), 1)
        return (
            f"the broadcast group of {partition} has MTU {MTU_BYTES[group.mtu]}, but {port.name} only {port.mtu}; "
            f"set mtu={code} in partitions.conf and restart the subnet manager"
        )
    if group and RATE_GBPS.get(group.rate, 0) > port.rate_gbps > 0:
        code = max(RATE_GBPS, key=lambda code: RATE_GBPS[code] if RATE_GBPS[code] <= port.rate_gbps else 0)
        return (
            f"the broadcast group of {partition} needs {RATE_GBPS[group.rate]:g} Gb/s, but {port.name} runs at "
            f"{port.rate_gbps:g}; check the cable, or set rate={code} in partitions.conf and restart the subnet manager"
        )
    if status == Status.INVALID_REQUEST:
        return f"the join of {partition} was refused; check in partitions.conf that {port.name} is a full member"
    return f"cannot join the broadcast group of {partition}: {explain(status)}"
