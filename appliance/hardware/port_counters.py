"""Reads an InfiniBand port's own counters, which are the ones that perfquery shows."""

from contextlib import suppress
from pathlib import Path

WAIT = "port_xmit_wait"
ERRORS = (
    "excessive_buffer_overrun_errors",
    "link_downed",
    "link_error_recovery",
    "local_link_integrity_errors",
    "port_rcv_constraint_errors",
    "port_rcv_errors",
    "port_rcv_remote_physical_errors",
    "port_rcv_switch_relay_errors",
    "port_xmit_constraint_errors",
    "port_xmit_discards",
    "symbol_error",
    "VL15_dropped",
)
# Only mlx5 adapters have these counters.
_TRANSPORT_ERRORS = ("local_ack_timeout_err", "out_of_buffer", "out_of_sequence", "packet_seq_err", "rnr_nak_retry_err")


def read_port_counters(sysfs: Path, device: str, number: int) -> dict[str, int]:
    """Returns the counters that the adapter has. This blocks, because each is a query to the firmware."""
    port, found = sysfs / "class/infiniband" / device / "ports" / str(number), {}
    for directory, names in {"counters": (*ERRORS, WAIT), "hw_counters": _TRANSPORT_ERRORS}.items():
        for name in names:
            with suppress(OSError, ValueError):
                found[name] = int((port / directory / name).read_text())
    return found
