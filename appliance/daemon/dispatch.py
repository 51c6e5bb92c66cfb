"""Hands each MAD that arrives to the connection manager, or to the links that it concerns."""

from collections.abc import Iterable

from appliance.daemon.host import Host
from appliance.daemon.infiniband import InfinibandLink
from appliance.daemon.peers import Peers
from appliance.daemon.timers import now
from appliance.fabric.layout import Malformed
from appliance.fabric.mad import MadClass
from appliance.fabric.sa.notices import Trap, read_report
from appliance.fabric.umad import Received


def on_mad(received: Received, host: Host, peers: Peers, links: Iterable[InfinibandLink]) -> None:
    if received.mad_class is MadClass.CM:
        peers.connections.manager.on_mad(received.mad, received.sender, now())
        peers.connections.carry_out()
        return
    try:
        if not _on_sa_mad(received, host, peers, links):
            host.counters["mads_stray"] += 1
    except Malformed:
        host.counters["mads_malformed"] += 1


def _on_sa_mad(received: Received, host: Host, peers: Peers, links: Iterable[InfinibandLink]) -> bool:
    """Whether it was expected."""
    report = read_report(received.mad)
    if report is None:
        return any(link.on_mad(received.mad) for link in links)
    notice, acknowledgement = report
    links = [link for link in links if link.subnet and link.subnet.is_managed_by(received.sender)]
    if not links:
        return False
    host.counters["sa_notices"] += 1
    host.mads.send(MadClass.SA, received.sender, acknowledgement)
    for link in links if notice.generic else ():
        link.on_notice(notice)
        if notice.trap == Trap.PORT_CAME:
            peers.port_came(link.name, notice.gid)
    return True
