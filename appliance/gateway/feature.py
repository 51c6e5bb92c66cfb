"""Defines the interface of a feature in applianced. features/__init__.py lists the features."""

from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import ClassVar

from appliance.config.leases import Lease
from appliance.config.model import Config
from appliance.config.scalars import Guid
from appliance.config.store import IncludedFiles
from appliance.core.addresses import IPAddress
from appliance.core.findings import Finding
from appliance.core.varlink import Json
from appliance.gateway.gateway import Gateway
from appliance.gateway.hooks import SessionHooks
from appliance.gateway.sessions import Sessions
from appliance.policy.endpoints import Asked, Endpoint, Forwarded
from appliance.runtime.running import RunningConfig
from appliance.runtime.runtime import Runtime


@dataclass(frozen=True, slots=True)
class Wanted:
    """Everything that the features' services may depend on. The services are updated when it changes."""

    config: Config  # This lacks the MTUs and modes, so that set-mtu and set-mode disturb no service.
    leases: Mapping[str, Lease]  # by link, for the links that get their address by DHCP
    macs: Mapping[str, str]  # the MACs of those links, once their ports are open
    is_inactive: bool  # The gateway is drained, on standby, or gives way to a partner.
    files: IncludedFiles  # This is another object after each apply of a whole config.


@dataclass(frozen=True, slots=True)
class Status:
    """A feature's part of `applianctl status`."""

    fields: Json = field(default_factory=dict)  # keys to add to the JSON output
    problems: Sequence[str] = ()  # These make the gateway's health `degraded`.
    warnings: Sequence[str] = ()
    is_standby: bool = False  # The gateway is ready, but another one carries the traffic.


@dataclass(frozen=True, slots=True)
class Question:
    """What `applianctl diagnose` has been asked about two hosts."""

    config: Config
    vrf: str | None  # that of the source
    links: frozenset[str]  # the links through which the hosts are reached
    lacks_route: bool  # The gateway has no route to at least one of the hosts.
    # These are the source and the destination, if the gateway forwards the flow. Their links are in different
    # VRFs if it passes NAT between a tenant and the default VRF.
    flow: tuple[Endpoint, Endpoint] | None
    asked: Asked | None
    is_forwarded: bool  # The flow comes in by a port forward, and `flow` and `asked` are what that makes of it.


@dataclass(frozen=True, slots=True)
class Method:
    """A call of the control socket. daemon/control.py explains how the function gets its arguments."""

    name: str
    function: Callable[..., Awaitable[object]]
    needs_admin: bool = False


class Feature:
    """The base class of features. Each lasts as long as applianced, and overrides the methods that it needs."""

    COUNTERS: ClassVar[Mapping[str, str]] = {}  # names and descriptions, for `runtime.counters`

    def __init__(self, runtime: Runtime, running: RunningConfig, sessions: Sessions) -> None:
        self.runtime = runtime
        self.running = running
        self.sessions = sessions
        runtime.declare_counters(self.COUNTERS)

    async def check(self, config: Config, files: IncludedFiles) -> None:
        """Raises Refused if a proposed config is sure to fail on this machine. It changes nothing.

        `files` are the copies of the site's files that will run if the config is accepted.
        """

    async def follow(self, wanted: Wanted) -> None:
        """Starts, changes or stops the feature's services.

        This is the last step of a reconcile, so a change that is refused disturbs no service. It is also called while
        there is no dataplane.
        """

    def join(self, gateway: Gateway, state: Json) -> SessionHooks | None:
        """Called when a session with the dataplane begins. `state` is the dataplane's reply to GetState.

        A feature that programs the dataplane returns its hooks for this session.
        """
        return None

    async def run(self) -> None:
        """Does the feature's background work. It may go on until it is cancelled."""

    def release(self) -> None:
        """Undoes what the feature has done to Linux, for `applianced --release`."""

    def methods(self) -> Iterable[Method]:
        """Returns the calls that the feature adds to the control socket. Its methods.varlink describes them."""
        return ()

    async def status(self) -> Status:
        return Status()

    async def counters(self, gateway: Gateway) -> Json:
        """Returns further `drops`, `gauges` and `descriptions` for `applianctl counters`.

        Its `drop_samples` are a list of `DropSample`, for `applianctl drops`.
        """
        return {}

    async def host_names(self, vrf: str) -> Iterable[tuple[str, Guid | IPAddress]]:
        """Returns names by which commands may be given the VRF's hosts, each with its GUID or else its address."""
        return ()

    async def doctor(self) -> Iterable[Finding]:
        """Returns findings for `applianctl doctor`, which already has the problems and warnings of `status`."""
        return ()

    async def diagnose(self, question: Question) -> Iterable[Finding]:
        return ()

    def forwards(self, config: Config, source: Endpoint, address: IPAddress, asked: Asked) -> Forwarded | None:
        """Returns the host and the port to which a flow to one of the gateway's addresses is passed on, if it is."""
        return None

    def hides(self, config: Config, source: Endpoint, destination: Endpoint) -> bool:
        """Returns whether the destination sees the gateway's address in place of the source's, as under NAT.

        The destination then needs no route to the source.
        """
        return False
