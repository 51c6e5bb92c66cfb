"""Hands each MAD that arrives to the connection manager, or to the links that it concerns."""

from collections.abc import Mapping

from appliance.core.timers import now
from appliance.fabric.layout import Malformed
from appliance.fabric.mad import MadClass
from appliance.fabric.sa.notices import Trap, read_report
from appliance.fabric.sa.requests import tid_of
from appliance.fabric.umad import Received
from appliance.links.infiniband import InfinibandLink
from appliance.peers.peers import Peers
from appliance.runtime.runtime import Runtime


def on_mad(received: Received, runtime: Runtime, peers: Peers, links: Mapping[str, object]) -> None:
    if received.mad_class is MadClass.CM:
        peers.connections.manager.on_mad(received.mad, received.sender, now())
        peers.connections.carry_out()
        return
    try:
        if not _on_sa_mad(received, runtime, peers, links):
            runtime.counters["mads_stray"] += 1
    except Malformed:
        runtime.counters["mads_malformed"] += 1


def _on_sa_mad(received: Received, runtime: Runtime, peers: Peers, links: Mapping[str, object]) -> bool:
    """Hands an SA's answer or report to the links that it concerns, and returns whether there were any."""
    report = read_report(received.mad)
    if report is None:
        asker = links.get(runtime.sa_requests[received.sender.port_guid].askers.get(tid_of(received.mad), ""))
        return isinstance(asker, InfinibandLink) and asker.bond.on_mad(received.mad)
    notice, acknowledgement = report
    infiniband = (link for link in links.values() if isinstance(link, InfinibandLink))
    subnets = [(link, port, port.subnet) for link in infiniband for port in link.ports if port.subnet]
    subnets = [each for each in subnets if each[2].is_managed_by(received.sender)]
    if not subnets:
        return False
    runtime.counters["sa_notices"] += 1
    runtime.mads.send(MadClass.SA, received.sender, acknowledgement)
    for link, port, subnet in (each for each in subnets if notice.generic and each[2].is_concerned_by(notice)):
        subnet.on_notice(notice, now())
        link.bond.carry_out(port)
        if notice.trap == Trap.PORT_CAME and port is link.bond.primary:
            peers.port_came(link.name, notice.gid)
    return True
