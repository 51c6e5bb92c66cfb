from contextlib import contextmanager
from dataclasses import dataclass

from tests.lab.topology import CONNECTED, DATAGRAM, ENHANCED
from tests.support.lab.gaps import allowed

# Linux keeps only three packets while it opens a connection. The manual says that it loses four, and that is a time,
# so it gets the same threefold margin as a gap.
LOST_WHILE_CONNECTING = 3 * 4


@dataclass(frozen=True)
class Promise:
    """What the manual says that a stream goes through."""

    gap: float = 0.0
    most_lost: int | None = None


LOSES_NOTHING = Promise(most_lost=0)


@contextmanager
def transfers(hosts, near, record, what, promise, from_connected=None, over_ipv6=None):
    """TCP and numbered datagrams between the Ethernet host and each kind of IPoIB host, both ways."""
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
        assert (figures["intact"], figures["duplicates"]) == (True, 0), (what, way)
        assert figures["gap"] <= allowed(own.gap), (what, way)
        assert own.most_lost is None or figures["lost"] <= own.most_lost, (what, way)


def handover(hosts, near, record, what):
    """A planned change of master loses nothing, but for what a connected host drops itself."""
    return transfers(hosts, near, record, what, LOSES_NOTHING, from_connected=Promise(most_lost=LOST_WHILE_CONNECTING))
