from contextlib import contextmanager

from tests.lab.topology import CONNECTED, DATAGRAM, ENHANCED

# On hardware a gap is a second or so. This is for three emulated machines on a small, busy one, and still less than
# any host would take to notice by itself.
LONGEST_GAP = 12
HANDFUL = 5
# Linux keeps only three packets while it opens a connection, so what such a host loses depends on the lab's speed.
LOST_WHILE_CONNECTING = 20


@contextmanager
def transfers(hosts, near, record, what, most_lost=None, longest_gap=LONGEST_GAP):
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
        record(f"{what}: {way} {figures}")
    for way, figures in report.result().items():
        assert (figures["intact"], figures["duplicates"]) == (True, 0), (what, way, figures)
        assert figures["gap"] <= longest_gap, (what, way, figures)
        lost_by_host = LOST_WHILE_CONNECTING * way.startswith(CONNECTED.name)
        assert most_lost is None or figures["lost"] <= most_lost + lost_by_host, (what, way, figures)
