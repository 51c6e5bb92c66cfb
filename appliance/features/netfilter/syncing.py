"""Holds the rules that a gateway needs if its flows may be carried to a partner."""

from appliance.core.locations import SESSIONS_INTERFACE, SESSIONS_PORT
from appliance.features.netfilter.marks import NOT_TO_OFFLOAD
from appliance.linux.netfilter.nft_table import Item, Table, chain

# The relay believes whatever comes through the tunnel, so the gateway's other users must reach neither of them.
ONLY_FOR_ROOT = (
    f'oifname "lo" tcp dport {SESSIONS_PORT} meta skuid != 0 drop',
    f'oifname "{SESSIONS_INTERFACE}" meta skuid != 0 drop',
)

_REPORT_SECONDS = 10
_RECENT_FLOWS = Item(f"typeof ct id; flags dynamic, timeout; timeout {_REPORT_SECONDS}s; size {2**21};")
# Linux reports a flow to the relay when its mark changes, even if the mark is changed back at once.
_REPORT = f"ct mark set ct mark ^ {NOT_TO_OFFLOAD} " * 2

# Linux does not report that a packet has renewed a flow's timeout, so a partner's copy of a long flow would expire.
# These rules have each flow reported at intervals, for as long as it has packets. While TCP data is unacknowledged,
# the timeout is only five minutes. Such a report must not be the last, so one with the long timeout follows it.
REPORTING: Table = {
    "set reported": _RECENT_FLOWS,
    "set reported_at_rest": _RECENT_FLOWS,
    "chain report_flow": chain(
        "ct id @reported_at_rest return",
        f"ct expiration > 5m add @reported_at_rest {{ ct id }} {_REPORT} return",
        f"ct id != @reported add @reported {{ ct id }} {_REPORT}",
    ),
}
