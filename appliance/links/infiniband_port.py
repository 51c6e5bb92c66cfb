"""One port of an InfiniBand link: what the dataplane has of it, and its registration with the subnet manager."""

from collections.abc import Callable

from appliance.config.scalars import DevicePort
from appliance.core.addresses import FULL_MEMBER, PARTITION_MASK, format_guid
from appliance.core.errors import Refused, Waiting
from appliance.core.timers import Alarm
from appliance.core.varlink import Json
from appliance.fabric.cm.connection import Endpoint
from appliance.fabric.port import Port, PortState
from appliance.fabric.sa.records import MemberRecord
from appliance.fabric.sa.subnet import Subnet
from appliance.policy.seats import Offer

# A port that has failed gets hosts again only once it has worked for this many seconds.
STEADY_AFTER = 10.0


class LinkPort:
    def __init__(self, attached: Json, on_timer: Callable[["LinkPort", float], None]) -> None:
        self.attached = attached  # the dataplane's description of the port
        self.slot: int = attached["slot"]
        self.place = DevicePort(attached["device"], attached["port"])
        self.port: Port | None = None
        self.error: Refused | Waiting | None = None
        # `endpoint` and `subnet` are set only while the port is active and in the link's partition.
        self.endpoint: Endpoint | None = None
        self.subnet: Subnet | None = None
        self.alarm = Alarm(lambda time: on_timer(self, time))
        self.fabric: Json | None = None  # the parameters of the last SetFabric, while the port is up
        self.reviewed_problem: str | None = None  # the last of the subnet's problems that the link has acted on
        self.is_trusted = False  # It is known to be on the link's fabric.
        self.foreign: str | None = None  # why it is known not to be
        self.steady_at: float | None = None  # This is set from when it comes up until it has been steady.
        self.has_failed = False
        self.must_register = self.must_rebuild = False

    @property
    def broadcast(self) -> MemberRecord | None:
        return self.subnet.broadcast if self.subnet else None

    @property
    def offer(self) -> Offer:
        return Offer((self.port and self.port.rate_gbps) or 1, tuple(self.attached["workers"]))

    @property
    def is_on_trial(self) -> bool:
        return self.has_failed and self.steady_at is not None

    @property
    def state(self) -> str:
        if self.fabric:
            return "settling" if self.is_on_trial else "active"
        return "foreign" if self.foreign else "joining" if self.subnet else "down"

    @property
    def problem(self) -> str | None:
        """Why the port is not up, unless it is merely starting."""
        found = self.error or self.foreign or (self.subnet and self.subnet.problem)
        return str(found) if found and not self.fabric else None

    def endpoint_in(self, link: str, wanted_pkey: int | None) -> Endpoint:
        """Returns our end of the link on this port, or raises what it is waiting for."""
        port = self.port
        assert port, "the port has been read"
        if port.state <= PortState.DOWN:
            raise Waiting(f"port {port.name} is down; check the cable and the switch port")
        if port.state < PortState.ACTIVE:
            raise Waiting(f"waiting for a subnet manager to activate port {port.name}; check that one is running")
        pkey = (wanted_pkey or port.pkeys[0]) | FULL_MEMBER
        index = port.pkey_index(pkey) if pkey & PARTITION_MASK else None
        if index is None and all(key & PARTITION_MASK for key in port.pkeys):
            raise Waiting(
                f"port {port.name} is not in partition {pkey & PARTITION_MASK:#06x}, and all {len(port.pkeys)} entries "
                'of its P_Key table are in use; take it out of another partition, or give the link another "port:"'
            )
        if index is None:
            raise Waiting(
                f"port {port.name} is not in partition {pkey & PARTITION_MASK:#06x}; "
                f"add {format_guid(port.guid)}=full to it in the subnet manager's partitions.conf"
            )
        return Endpoint(link, port, pkey, index, tuple(self.attached["qpns"]), self.slot)

    def is_changed_by(self, endpoint: Endpoint) -> bool:
        """Returns whether a value has changed on which all of the port's groups, paths and connections depend."""
        return self.endpoint is not None and _identity(self.endpoint) != _identity(endpoint)

    def forget_subnet(self) -> None:
        self.alarm.cancel()
        if self.subnet:
            self.subnet.close()
        self.subnet = self.endpoint = self.foreign = None
        self.is_trusted = False

    def compare_with(self, primary: "LinkPort", time: float) -> None:
        """Begins to find out whether this port is on the primary's fabric, and in its partition."""
        own, other = self.endpoint, primary.endpoint
        if self.is_trusted or not (self.subnet and own and other):
            return
        if own.pkey == other.pkey:
            self.subnet.look_for(other.port.gid, time)
        else:
            self.subnet.look_for(None, time)
            self.foreign = f'port {self.place} has another first partition than {primary.place}; name one with "pkey:"'

    def on_looked_for(self, primary: "LinkPort", is_found: bool) -> None:
        self.is_trusted, self.foreign = is_found, None
        if not is_found:
            self.foreign = (
                f"port {self.place} cannot reach {primary.place}, and is not used; "
                'cable both to one fabric as full members of the partition, or take the wrong one out of "port:"'
            )

    def warnings(self) -> list[str]:
        if not (self.fabric and self.subnet and self.endpoint):
            return []
        found = [f"{self.subnet.problem}; known peers carry on"] if self.subnet.problem else []
        if not self.subnet.port.pkeys[self.endpoint.pkey_index] & FULL_MEMBER:
            found.append(
                f"we are a limited member of partition {self.endpoint.pkey & PARTITION_MASK:#06x} and reach only "
                f"its full members; add {format_guid(self.subnet.port.guid)}=full to it in partitions.conf"
            )
        return found


def _identity(endpoint: Endpoint) -> tuple[object, ...]:
    return endpoint.port.gid, endpoint.port.lid, endpoint.port.lmc, endpoint.pkey, endpoint.pkey_index
