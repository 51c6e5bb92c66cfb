"""Finds the InfiniBand ports and reads their state, through pyverbs."""

import socket
import sys
from collections.abc import Container, Sequence
from dataclasses import replace
from pathlib import Path

from pyverbs import enums
from pyverbs.device import Context, get_device_list
from pyverbs.pyverbs_error import PyverbsError

from appliance.config.model import InfinibandConfig
from appliance.config.scalars import DevicePort, Guid, InfinibandBond, InfinibandPort, PciPort
from appliance.core.addresses import Gid, format_guid
from appliance.core.errors import Refused, Waiting, listed
from appliance.fabric.mad import MTU_BYTES
from appliance.fabric.port import Port, PortState

_LANES = {1: 1, 2: 4, 4: 8, 8: 12, 16: 2}
_LANE_GBPS = {1: 2.5, 2: 5, 4: 10, 8: 10, 16: 14, 32: 25, 64: 50, 128: 100, 256: 200}
_ADAPTERS = Path("/sys/class/infiniband")
# Inside a virtual machine, only these PCI device IDs show that a ConnectX-2 or -3 is a virtual function.
_MLX4_VIRTUAL_FUNCTIONS = {0x1002, 0x1004}


def read_ports() -> list[Port]:
    """Returns all ports, without their P_Key tables."""
    try:
        devices = get_device_list()
    except PyverbsError:
        return []  # No RDMA driver has been loaded yet.
    ports, failure = [], None
    for name in (device.name.decode() for device in devices):
        try:
            ports += _read_device(name)
        except PyverbsError as error:
            failure = _unreadable(name, error)
    if failure and not ports:
        raise failure
    return ports


def with_pkeys(port: Port) -> Port:
    """Returns the port with its P_Key table. That is slow, because each entry costs a command to the firmware."""
    try:
        with Context(name=port.device) as context:
            indexes = range(context.query_port(port.number).pkey_tbl_len)
            # pyverbs leaves P_Keys in network byte order.
            return replace(port, pkeys=tuple(socket.ntohs(context.query_pkey(port.number, each)) for each in indexes))
    except PyverbsError as error:
        raise _unreadable(port.device, error) from None


def read_ports_with_pkeys() -> list[Port]:
    return [with_pkeys(port) for port in read_ports()]


def _unreadable(device: str, error: Exception) -> Waiting:
    return Waiting(f"waiting for the adapter {device}, which cannot be read: {error}")


def _read_device(name: str) -> list[Port]:
    ports = []
    device = (_ADAPTERS / name / "device").resolve()
    is_on_pci = (device / "subsystem").resolve().name == "pci"
    driver = (device / "driver").resolve().name if is_on_pci else None
    with Context(name=name) as context:
        adapter = context.query_device()
        is_shared = adapter.vendor_part_id in _MLX4_VIRTUAL_FUNCTIONS or (device / "virtfn0").exists()
        for number in range(1, adapter.phys_port_cnt + 1):
            port = context.query_port(number)
            if port.link_layer == enums.IBV_LINK_LAYER_ETHERNET:
                continue
            lane_gbps = _LANE_GBPS.get(port.active_speed_ex or port.active_speed, 0)
            ports.append(
                Port(
                    device=name,
                    number=number,
                    # pyverbs leaves GUIDs in network byte order.
                    node_guid=int.from_bytes(adapter.node_guid.to_bytes(8, sys.byteorder)),
                    gid=Gid(context.query_gid(number, 0).gid),
                    state=PortState(port.state),
                    lid=port.lid,
                    lmc=port.lmc,
                    sm_lid=port.sm_lid,
                    sm_sl=port.sm_sl,
                    mtu=MTU_BYTES.get(port.active_mtu, 0),
                    rate_gbps=_LANES.get(port.active_width, 0) * lane_gbps,
                    ack_delay=adapter.local_ca_ack_delay,
                    needs_grh=bool(port.flags & enums.IBV_QPF_GRH_REQUIRED),
                    pci_address=device.name if is_on_pci else None,
                    driver=driver,
                    drops_group_queries=driver == "mlx4_core" and is_shared,
                )
            )
    return ports


def names_of(port: Port) -> tuple[InfinibandPort, ...]:
    return Guid(port.guid), DevicePort(port.device, port.number), PciPort(port.pci_address or "", port.number)


def find_port(ports: list[Port], wanted: InfinibandPort) -> Port | None:
    return next((port for port in ports if wanted in names_of(port)), None)


def choose_ports(
    ports: list[Port], link: InfinibandConfig, in_use: Sequence[DevicePort] = (), dead: Container[int] = ()
) -> list[Port]:
    """Returns the ports that a link is to have open, in the config's order. There is at least one."""
    best = choose_port(ports, link.ports, next(iter(in_use), None), dead)
    if link.bond is InfinibandBond.ACTIVE_BACKUP:
        return [best]
    return list(dict.fromkeys(port for each in link.ports if (port := find_port(ports, each))))


def choose_port(
    ports: list[Port], wanted: Sequence[InfinibandPort], in_use: DevicePort | None = None, dead: Container[int] = ()
) -> Port:
    """Chooses a link's port from those that its config names.

    The port in use is kept unless another is in a better state, because a move breaks every host's connection. `dead`
    has the GUIDs of ports that are active, but pass nothing.
    """
    if not ports:
        raise Waiting("waiting for an InfiniBand adapter: none is present, or its ports are set to Ethernet")
    present = listed(f"{port.name} ({format_guid(port.guid)})" for port in ports)
    if not wanted:
        if len(ports) > 1:
            raise Refused(f"there are several InfiniBand ports: {present}", 'choose one with "port:"')
        return ports[0]
    if found := [port for each in wanted if (port := find_port(ports, each))]:
        return max(
            found,
            key=lambda port: (
                port.state >= PortState.ACTIVE,
                port.state > PortState.DOWN,
                port.guid not in dead,
                DevicePort(port.device, port.number) == in_use,
            ),
        )
    raise Waiting(f"waiting for port {listed(wanted, 'or')}: this machine has only {present}")
