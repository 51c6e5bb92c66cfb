"""What the CM asks of its shell, or tells it. A `qp` is the dataplane's ID of a connection."""

from dataclasses import dataclass

from appliance.core.addresses import Gid
from appliance.fabric.mad import Path, Remote


@dataclass(frozen=True, slots=True)
class Send:
    remote: Remote
    mad: bytes


@dataclass(frozen=True, slots=True)
class CreateQp:
    """Answered by `on_created` or `on_qp_refused`."""

    local_id: int
    link: str
    peer: str | None  # whom we will send to over it, so that it lies with that peer's worker


@dataclass(frozen=True, slots=True, kw_only=True)
class StartQp:
    """Answered by `on_started` or `on_qp_refused`."""

    local_id: int
    qp: int
    path: Path
    path_mtu: int
    remote_qpn: int
    send_psn: int
    receive_psn: int
    ack_timeout: int
    retry_count: int
    rnr_retry: int
    min_rnr_timer: int
    note: str


@dataclass(frozen=True, slots=True)
class UseQp:
    qp: int
    peer: str
    mtu: int


@dataclass(frozen=True, slots=True)
class CloseQp:
    """Answered by `on_closed`."""

    qp: int
    drain: bool


@dataclass(frozen=True, slots=True)
class PeerChanged:
    """Its fallback or connection has begun or ended."""

    peer: str


@dataclass(frozen=True, slots=True)
class ReceiveMtuLearnt:
    link: str
    gid: Gid
    ud_qpn: int
    mtu: int
    lid: int  # of the port that said so


@dataclass(frozen=True, slots=True)
class AddressDoubted:
    peer: str


@dataclass(frozen=True, slots=True)
class PathDoubted:
    peer: str


@dataclass(frozen=True, slots=True)
class ReviewUsage:
    """`usage_due` may have come closer."""


type Action = (
    Send
    | CreateQp
    | StartQp
    | UseQp
    | CloseQp
    | PeerChanged
    | ReceiveMtuLearnt
    | AddressDoubted
    | PathDoubted
    | ReviewUsage
)
