"""The interface of a feature in applianced. features/__init__.py lists the features."""

from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import ClassVar

from appliance.config.leases import Lease
from appliance.config.model import Config
from appliance.core.findings import Finding
from appliance.core.varlink import Json
from appliance.gateway.gateway import Gateway
from appliance.gateway.hooks import SessionHooks
from appliance.gateway.sessions import Sessions
from appliance.policy.endpoints import Asked, Endpoint
from appliance.runtime.running import RunningConfig
from appliance.runtime.runtime import Runtime


@dataclass(frozen=True, slots=True)
class Wanted:
    """All that the machine's services may depend on."""

    config: Config  # without the MTUs and modes, so that set-mtu and set-mode disturb no service
    leases: Mapping[str, Lease]  # of the links that get their address by DHCP
    macs: Mapping[str, str]  # of those links, once their ports are open
    is_inactive: bool  # The gateway is drained or on standby.


@dataclass(frozen=True, slots=True)
class Status:
    """A feature's part of `applianctl status`."""

    fields: Json = field(default_factory=dict)  # keys for the JSON
    problems: Sequence[str] = ()  # These make the gateway's health `degraded`.
    warnings: Sequence[str] = ()
    is_standby: bool = False  # The gateway is ready, but another one carries the traffic.


@dataclass(frozen=True, slots=True)
class Question:
    """What `applianctl diagnose` has been asked about two hosts."""

    config: Config
    links: frozenset[str]  # those by which the hosts are reached
    lacks_route: bool  # to at least one of the hosts
    flow: tuple[Endpoint, Endpoint] | None  # the source and the destination, if the flow passes the default VRF
    asked: Asked | None


@dataclass(frozen=True, slots=True)
class Method:
    """A call of the control socket. daemon/control.py explains how the function gets its arguments."""

    name: str
    function: Callable[..., Awaitable[object]]
    needs_root: bool = False


class Feature:
    """It lasts as long as applianced. A subclass overrides the methods that it needs."""

    COUNTERS: ClassVar[Mapping[str, str]] = {}  # names and descriptions, for `runtime.counters`

    def __init__(self, runtime: Runtime, running: RunningConfig, sessions: Sessions) -> None:
        self.runtime = runtime
        self.running = running
        self.sessions = sessions
        runtime.declare_counters(self.COUNTERS)

    async def check(self, config: Config) -> None:
        """Raises Refused if a proposed config is sure to fail on this machine. It changes nothing."""

    async def follow(self, wanted: Wanted) -> None:
        """Starts, changes or stops the feature's services.

        This is the last step of a reconcile, so a change that is refused disturbs no service. It is also called while
        there is no dataplane.
        """

    def join(self, gateway: Gateway, state: Json) -> SessionHooks | None:
        """A session with the dataplane begins, in which the dataplane holds `state`."""
        return None

    async def run(self) -> None:
        """Work in the background, which may go on until it is cancelled."""

    def release(self) -> None:
        """Undoes what the feature has done to Linux, for `applianced --release`."""

    def methods(self) -> Iterable[Method]:
        """The calls that the feature adds to the control socket. Its methods.varlink describes them."""
        return ()

    async def status(self) -> Status:
        return Status()

    async def counters(self, gateway: Gateway) -> Json:
        """Returns further `drops`, `gauges` and `descriptions` for `applianctl counters`."""
        return {}

    async def doctor(self) -> Iterable[Finding]:
        """Returns findings for `applianctl doctor`, which has the problems and warnings of `status` already."""
        return ()

    async def diagnose(self, question: Question) -> Iterable[Finding]:
        return ()

    def hides(self, config: Config, source: Endpoint, destination: Endpoint) -> bool:
        """Whether the destination sees the gateway's address in place of the source's, and so needs no route to it."""
        return False
