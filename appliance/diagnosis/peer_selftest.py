"""Tries multicast, datagrams and a connection against a real host, for `applianctl selftest --peer`.

The findings do not name the host, since the report is meant to be shared.
"""

from appliance.core.addresses import IPAddress
from appliance.core.errors import Refused
from appliance.core.findings import About, Cause, Finding
from appliance.diagnosis.examiner import Examiner
from appliance.diagnosis.host_routes import choose_vrf
from appliance.diagnosis.hosts import HostFacts
from appliance.links.infiniband import InfinibandLink

_PEER = About("Peer")
_DIAGNOSE = 'run "applianctl diagnose HOST GATEWAY" with its address and ours'


async def try_peer(examiner: Examiner, address: IPAddress, vrf: str | None) -> list[Finding]:
    gateway = examiner.gateway
    route = examiner.host_route(choose_vrf(examiner.config, gateway.mirror.routes, vrf, address), address)
    links = [gateway.links.get(name) for name in examiner.members(route.link or "")]
    if not (route.link and route.is_on_link and any(isinstance(link, InfinibandLink) for link in links)):
        raise Refused(f"{address} is not a host on an InfiniBand link", 'name one that "applianctl peers" lists')
    await examiner.examine_links([route.link])
    host = await examiner.find_host(route)
    if not host.claimants:
        text = "it does not answer a question that is sent to its multicast group"
        return [_PEER.problem("multicast", Cause.HOST_DOWN, text, _DIAGNOSE)]
    if host.peer is None:
        raise Refused(f"{address} is on the Ethernet side of {route.link}", 'name a host that "applianctl peers" lists')
    found = [_PEER.ok("multicast", "it answers a question that is sent to its multicast group")]
    if not (host.answers_ping and host.peer.datagram_mtu):
        return [*found, _PEER.problem("ping", Cause.ICMP_FILTERED, "it does not answer a small ping", _DIAGNOSE)]
    datagram_mtu = host.peer.datagram_mtu
    return [*found, await _try_datagrams(examiner, host, datagram_mtu), await _try_connection(examiner, host)]


async def _answers(examiner: Examiner, host: HostFacts, size: int) -> bool:
    echo = await examiner.ping(host.host_route, size)
    examiner.read_state(host)
    return bool(echo and echo.fragment)


async def _try_datagrams(examiner: Examiner, host: HostFacts, datagram_mtu: int) -> Finding:
    size = min(datagram_mtu, host.mtu or datagram_mtu)
    is_answered = await _answers(examiner, host, size)
    if host.peer and host.peer.is_connected:
        return _PEER.skipped("datagrams", "a connection carries all that is sent to it")
    if is_answered:
        return _PEER.ok("datagrams", f"it answers one of {size} bytes")
    return _PEER.problem("datagrams", Cause.MTU_TOO_LARGE, f"it does not answer one of {size} bytes", _DIAGNOSE)


async def _try_connection(examiner: Examiner, host: HostFacts) -> Finding:
    assert host.peer, "it has answered over InfiniBand"
    if not host.peer.offers_connected:
        return _PEER.skipped("connection", "it does not offer connected mode")
    if host.mtu:
        await examiner.probe_size(host, host.mtu)
    if host.peer.fallback:
        return _PEER.problem("connection", Cause.CONNECTION_FAILS, host.peer.fallback, _DIAGNOSE)
    if not host.peer.is_connected:
        return _PEER.skipped("connection", "the mode or the MTU that the config gives it needs none")
    if host.passes == host.probed:
        return _PEER.ok("connection", f"it has accepted one, and answers a packet of {host.passes} bytes")
    text = f"it has accepted one, but does not answer a packet of {host.probed} bytes"
    return _PEER.problem("connection", Cause.MTU_TOO_LARGE, text, _DIAGNOSE)
