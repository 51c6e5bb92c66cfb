"""Picks the pause and discard counters out of a NIC's own, which each driver names in its own way."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass

from appliance.core.errors import Refused
from appliance.core.programs import run

# In each list, the names that DPDK's drivers use come before those of Linux's.
_PAUSES_RECEIVED = ("rx_xoff_packets", "rx_pause_frames", "rx_pause_ctrl_phy", "rx_pause", "rx_flow_control_xoff")
_PAUSES_SENT = ("tx_xoff_packets", "tx_pause_frames", "tx_pause_ctrl_phy", "tx_pause", "tx_flow_control_xoff")
_RECEIVED = ("rx_good_packets", "rx_packets_phy", "rx_packets")
_SENT = ("tx_good_packets", "tx_packets_phy", "tx_packets")
_DISCARDS = ("rx_missed_errors", "rx_total_discard_pkts", "rx_discards_phy", "rx_out_of_buffer", "rx_fifo_errors")
_DAMAGED = ("rx_crc_errors", "rx_fcs_err_frames", "rx_crc_errors_phy")


@dataclass(frozen=True, slots=True)
class NicCounts:
    """A count is None if the NIC has no counter for it."""

    received: int | None
    sent: int | None
    pauses_received: int | None
    pauses_sent: int | None
    discarded: int | None  # for lack of room
    damaged: int | None


def pick_counts(*sources: Mapping[str, int]) -> NicCounts:
    """Takes the highest of the counters for each count, because some of them include others."""
    groups = _RECEIVED, _SENT, _PAUSES_RECEIVED, _PAUSES_SENT, _DISCARDS, _DAMAGED
    return NicCounts(
        *(max((each[name] for each in sources for name in names if name in each), default=None) for names in groups)
    )


def read_kernel_counters(netdev: str) -> dict[str, int]:
    """Returns the counters of a NIC that keeps its kernel driver. DPDK has no pause counters for such a NIC."""
    with suppress(Refused):  # Not every driver has counters.
        lines = run("ethtool", "--statistics", netdev)
        return {name: int(count) for name, count in re.findall(r"^\s*(\S+): (\d+)$", lines, re.MULTILINE)}
    return {}
