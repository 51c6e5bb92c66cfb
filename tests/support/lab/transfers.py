from contextlib import contextmanager
from dataclasses import dataclass

from tests.lab.topology import CONNECTED, DATAGRAM, ENHANCED
from tests.support.lab.gaps import allowed

# Linux queues only three packets while it opens a connection, and the manual says that up to four are lost. That number
# depends on how long connecting takes, so it gets the same threefold margin as a gap.
LOST_WHILE_CONNECTING = 3 * 4


@dataclass(frozen=True)
class Promise:
    """Holds the longest gap and the most lost packets that the manual allows for a stream."""

    gap: float = 0.0
    most_lost: int | None = None


LOSES_NOTHING = Promise(most_lost=0)


@contextmanager
def transfers(hosts, near, record, what, promise, from_connected=None, over_ipv6=None, spared=(), senders_spared=()):
    """Keeps TCP and numbered datagrams flowing during the block, and then asserts that they kept to `promise`.

    They flow in both directions between the Ethernet host and each kind of IPoIB host. Those of the hosts in `spared`
    must lose nothing, and so must what the hosts in `senders_spared` send.
    """
    kinds = (CONNECTED, 4), (DATAGRAM, 4), (ENHANCED, 6)
    ways = [
        (source.name, destination.name, destination.address(version))
        for host, version in kinds
        for source, destination in ((near, host), (host, near))
    ]
    with hosts.stream(lambda flag: hosts.call("streams", ways=ways, flag=flag)) as report:
        yield
    for way, figures in report.result().items():
        record.note(f"{what}: {way} {figures}")
    for way, figures in report.result().items():
        own = (way.startswith(CONNECTED.name) and from_connected) or (":" in way and over_ipv6) or promise
        if any(way.startswith(host.name) or way.endswith((host.ipv4, host.ipv6)) for host in spared):
            own = LOSES_NOTHING
        if any(way.startswith(host.name) for host in senders_spared):
            own = LOSES_NOTHING
        assert (figures["intact"], figures["duplicates"]) == (True, 0), (what, way)
        assert figures["gap"] <= allowed(own.gap), (what, way)
        assert own.most_lost is None or figures["lost"] <= own.most_lost, (what, way)


def handover(hosts, near, record, what):
    """Asserts that a planned change of master loses nothing, except what a connected-mode host drops itself."""
    return transfers(hosts, near, record, what, LOSES_NOTHING, from_connected=Promise(most_lost=LOST_WHILE_CONNECTING))
