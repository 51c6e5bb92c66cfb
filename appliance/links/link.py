"""The base class of links and bridges. Each exists in the dataplane, and has a twin unless it is a bridge's member."""

import asyncio
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from contextlib import suppress
from enum import Enum, auto
from ipaddress import IPv6Interface
from typing import Any, ClassVar

from appliance.config.model import BridgeConfig, LinkConfig
from appliance.config.scalars import MIN_IPV6_MTU, ReversePath
from appliance.core.addresses import IPAddress, IPInterface
from appliance.core.errors import Refused, Waiting
from appliance.core.limits import MAX_ROUTER_ADDRESSES
from appliance.core.logs import log
from appliance.core.timers import now
from appliance.core.varlink import Json
from appliance.linux.announce import announce
from appliance.linux.mirror import AddressState, Mirror
from appliance.linux.twins import Twin, change_pool, set_up_twin
from appliance.runtime.dataplane import Dataplane
from appliance.runtime.runtime import Runtime
from appliance.runtime.varlink import Disconnected

# A link announces its addresses after each of these delays. Linux takes up to a second to notice a twin's carrier, and
# any one announcement may be lost.
_ANNOUNCEMENT_DELAYS = (0.1, 1.0, 2.0)
_RETELLING_DELAYS = (0.5, 1.5)
# Linux gives a neighbour up after three probes, a second apart.
_RESOLUTION_TIME = 3.0


class Life(Enum):
    PROVEN = auto()  # Something has answered on the link lately.
    UNPROVEN = auto()
    DESERTED = auto()  # Only the subnet manager answers any more.
    DEAD = auto()


class Link[C: LinkConfig | BridgeConfig](ABC):
    KIND: ClassVar[str]
    HAS_SEATS: ClassVar[bool] = True  # It may have InfiniBand hosts.
    STARTING: ClassVar[str] = ""  # A link is down for this reason at every start, so that is not a warning.

    def __init__(
        self, config: C, runtime: Runtime, dataplane: Dataplane, mirror: Mirror, attached: Json | None
    ) -> None:
        self.config = config
        self.name = config.name
        self.index: int | None = None  # the twin's interface index
        self.attached = attached  # This is the dataplane's description of the link, or None until it has the link.
        self.error: Refused | Waiting | None = Waiting("starting")
        self.twin: Twin | None = None  # as it was last set up
        # The feature `liveness` sets these three from its probes. `silence` says why a link that is up counts as dead,
        # and `claimants` names the other hosts that have its addresses.
        self.silence: str | None = None
        self.complaints: list[str] = []
        self.claimants: dict[IPAddress, str] = {}
        # It sets these two for the partners' sake. `life` is known even for a bridge's member that stands by.
        self.life = Life.UNPROVEN
        self.witnesses: list[IPAddress] = []
        self.mac: str | None = None
        self.link_local: IPv6Interface | None = None
        self.bridge: Link[BridgeConfig] | None = None
        self.learns_groups = False
        # This is set while applianced takes over a link whose hosts are spread, as a broadcast would move them all.
        self.is_quiet = False
        # `pool` has the link's NAT pool and `virtual` its virtual addresses, even while the partner holds them.
        self.pool: frozenset[IPInterface] = frozenset()
        self.icmp_sources: dict[int, IPAddress] = {}
        self.virtual: list[IPAddress] = []
        # These virtual addresses are balanced. We put them on the twin ourselves, so they are in `pool` too.
        self.balanced: list[IPAddress] = []
        self.on_announce: Callable[[str], None] | None = None
        self.after_each_announcement: Callable[[str], None] = lambda _name: None
        self.on_state_change: Callable[[str, bool], None] = lambda _name, _is_down: None
        self._runtime = runtime
        self._dataplane = dataplane
        self._mirror = mirror
        self._settings: Json | None = None
        self._shares: dict[IPAddress, int] = {}  # as the dataplane has them, by balanced address
        self._announcing: asyncio.Task[None] | None = None
        self._retelling: asyncio.Task[None] | None = None
        self._announced: set[IPAddress] = set()
        self._logged_reason: str | None = ""
        self._has_been_up = False
        self._came_back = -math.inf  # when it last came up again

    @property
    def twinned(self) -> "Link[Any]":
        """The link that has this link's twin, addresses and neighbours: its bridge, or else the link itself."""
        return self.bridge or self

    @property
    @abstractmethod
    def mtu(self) -> int: ...

    @property
    def largest_mtu(self) -> int:
        """The MTU of the twin and of the link in the dataplane, which must let the packets of every host pass."""
        return self.mtu

    @property
    @abstractmethod
    def reason(self) -> str | None:
        """Why the link is down, or None if it is up."""

    @abstractmethod
    async def _reconcile(self) -> None: ...

    async def reconcile(self, thorough: bool) -> None:
        """Brings the link as close to its config as is possible now, and keeps what stopped it in `error`.

        Unless `thorough` is set, it trusts that the twin is as we left it.
        """
        if thorough:
            self.twin = self._settings = None
        try:
            await self._reconcile()
        except Disconnected:
            raise
        except (Refused, Waiting) as error:
            self.error = error
            # The twin's addresses and routes should exist even while the port is missing.
            with suppress(Refused):
                await self._set_up_twin()
        else:
            self.error = None
        self.log_state()

    @property
    def has_just_come_back(self) -> bool:
        """Whether Linux may still be waiting for answers to probes that it sent while the link was down."""
        return now() - self._came_back < _RESOLUTION_TIME

    @property
    def mtu_has_changed(self) -> bool:
        return self._settings is not None and self._settings["mtu"] != self.largest_mtu

    def problems(self) -> list[str]:
        """Returns the problems that keep the link from working fully."""
        if self.reason:
            return [self.reason]
        found = [*([str(self.error)] if self.error else []), *self.complaints]
        found += (
            f"another host has {address}: {name}; change one of the two" for address, name in self.claimants.items()
        )
        for address in self.config.addresses:
            if self.name not in self._mirror.addresses:  # The twin is new, and the mirror has not read it yet.
                return found or ["starting"]
            state = self._mirror.addresses[self.name].get(address)
            if state is AddressState.DUPLICATE and address.ip not in self.claimants:
                found.append(f"another host has {address.ip}; change one of the two")
            elif state is AddressState.TENTATIVE:
                found.append(f"checking that no other host has {address.ip}")
            elif state is None:
                found.append(f"{address} was removed, and is being put back")
        return found

    def check_added_ipv6(self, mtu: int | None) -> None:
        """Refuses an MTU below 1280 if the twin has an IPv6 address that someone else has added.

        Linux would silently drop that address, and the checks of the config do not know about it.
        """
        for address in self._mirror.addresses.get(self.name, {}):
            is_ours = address in self._runtime.own_addresses[self.name] or address.ip in self.virtual
            if address.version == 6 and not (address.is_link_local or is_ours) and mtu and mtu < MIN_IPV6_MTU:
                raise Refused(
                    f"MTU {mtu} is too small for IPv6, which {address.ip} on {self.name} uses", "use 1280 or more"
                )

    def log_state(self) -> None:
        reason, self._logged_reason = self._logged_reason, self.reason
        if reason != self.reason:
            self._runtime.link_news.set()
            self.on_state_change(self.name, bool(self.reason))
            if self.reason:
                is_expected = not self._has_been_up and self.reason == self.STARTING
                (log.info if is_expected else log.warning)("link down", link=self.name, reason=self.reason)
            else:
                if self._has_been_up:
                    self._came_back = now()
                self._has_been_up = True
                log.info("link up", link=self.name, mtu=self.mtu)

    def close(self) -> None:
        """Stops our own activity, and leaves the dataplane and Linux as they are."""
        for task in filter(None, (self._announcing, self._retelling)):
            task.cancel()

    def addresses_changed(self) -> None:
        self._runtime.link_news.set()
        usable = self._usable_addresses()
        if usable - self._announced:
            self.announce()
        self._announced &= usable

    def announce(self) -> None:
        if self.bridge:
            self.bridge.announce()
            return
        self._announced = self._usable_addresses()
        if self.is_quiet:
            return
        if self.on_announce:
            self.on_announce(self.name)
        if self._announcing:
            self._announcing.cancel()
        self._announcing = asyncio.create_task(self._announce(_ANNOUNCEMENT_DELAYS, self._usable_addresses))

    async def _announce(self, delays: Iterable[float], addresses: Callable[[], Iterable[IPAddress]]) -> None:
        for delay in delays:
            await asyncio.sleep(delay)
            if self.reason is None:
                with suppress(OSError):  # The carrier is not up yet, or is down again.
                    announce(self.name, addresses())
                self.after_each_announcement(self.name)

    def _usable_addresses(self) -> set[IPAddress]:
        return {each.ip for each in self._mirror.usable_addresses(self.name)}

    async def _set_up_twin(self) -> None:
        if self.bridge:
            return
        addresses = (*self.config.addresses, *([self.link_local] if self.link_local else []))
        # If a fabric with a small MTU took the twin below 1280, Linux would drop its IPv6 addresses.
        has_ipv6 = any(address.version == 6 for address in self.config.addresses)
        mtu = max(self.largest_mtu, MIN_IPV6_MTU) if has_ipv6 else self.largest_mtu
        twin = Twin(self.name, mtu, addresses, self.mac, self.config.vrf, self.pool)
        if twin != self.twin:
            self.twin = None
            own, wanted = self._runtime.own_addresses[self.name], self.pool.union(addresses)
            own |= wanted
            self.index = await self._runtime.kernel.run(set_up_twin, twin, set(own))
            own &= wanted
            self.twin = twin

    async def hold_pool(self, wanted: frozenset[IPInterface]) -> None:
        """Puts the `wanted` addresses of the pool on the twin, and removes the pool's other addresses."""
        present = self.pool.intersection(self._mirror.addresses.get(self.name, ()))
        if self.index and self.twin and self.twin.pool == self.pool and present != wanted:
            await self._runtime.kernel.run(change_pool, self.index, wanted - present, present - wanted)

    async def _send_settings(self, role: str | None = None) -> None:
        link_local = {6: self.link_local.ip} if self.link_local else {}
        sources = {f"ipv{version}_source": each for version, each in (link_local | self.icmp_sources).items()}
        settings: Json = {"name": self.name, "mtu": self.largest_mtu, **sources} | ({"role": role} if role else {})
        switches = {"strict": self.config.reverse_path is ReversePath.STRICT, "learn_groups": self.learns_groups}
        settings |= {name: True for name, is_on in switches.items() if is_on}
        if self.HAS_SEATS and not self.bridge:
            settings["routers"] = self._router_addresses()
        if self.balanced:
            settings["balanced"] = self.balanced
        if settings != self._settings:
            await self._dataplane.call("SetLink", **settings)
            self._settings, self._shares = settings, {}

    async def set_shares(self, address: IPAddress, owned: int) -> None:
        """Has the dataplane answer for a balanced address to the hosts of these shares, of which each has a bit."""
        if (
            self.attached
            and address in (self._settings or {}).get("balanced", ())
            and self._shares.get(address) != owned
        ):
            await self._dataplane.call("SetShares", link=self.name, address=address, owned=owned)
            self._shares[address] = owned

    def retell_shares(self) -> None:
        """Tells the hosts of our shares again. The dataplane turns each announcement into unicasts to them."""
        if self._retelling:
            self._retelling.cancel()
        self._retelling = asyncio.create_task(self._announce(_RETELLING_DELAYS, lambda: self.balanced))

    def _router_addresses(self) -> list[IPAddress]:
        """Returns the addresses that hosts may use as their router. Each InfiniBand host is told its seat for them."""
        own = (*self.config.addresses, *([self.link_local] if self.link_local else []))
        return [*self.virtual, *(each.ip for each in own)][:MAX_ROUTER_ADDRESSES]

    async def _attach(self, device: str, **details: object) -> Json:
        if self.bridge and self.bridge.attached is None:
            raise Waiting(f"waiting for {self.bridge.name}")
        place = {"vrf": self.config.vrf, "bridge": self.bridge.name if self.bridge else None}
        try:
            added = await self._dataplane.call(
                "AddLink", name=self.name, kind=self.KIND, device=device, **details, **place
            )
        except Disconnected:
            raise
        except Refused as refusal:
            raise Refused(f"the dataplane cannot open {device}: {refusal.message}") from None
        self._settings = None
        attached: Json = added["link"]
        self.attached = attached
        return attached
