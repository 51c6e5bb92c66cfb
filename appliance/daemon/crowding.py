"""What `status` says of tables that are full."""

from appliance.config.model import MAX_CONNECTIONS
from appliance.daemon.gateway import Gateway
from appliance.daemon.peers import MAX_PEERS
from appliance.daemon.tables import MAX_NEIGHBOURS


def problems(gateway: Gateway) -> list[str]:
    found = []
    if gateway.tables.is_full:
        found.append(
            f"the limit of {MAX_NEIGHBOURS} neighbours is reached, so new ones are unreachable; "
            'look for a flood in "ip neighbour", or put a router between'
        )
    if len(gateway.peers.by_mac) >= MAX_PEERS:
        found.append(
            f"the limit of {MAX_PEERS} peers is reached, so new ones get no answer; "
            'look for a flood in "applianctl peers", or add a gateway'
        )
    if gateway.connections.manager.inbound.is_full:
        found.append(
            f"the limit of {MAX_CONNECTIONS} connections from peers is reached, so new ones are rejected; "
            "set some hosts to datagram mode, or add a gateway"
        )
    return found
