"""Changes routes or paths that carry traffic, while our dataplane is measured."""

import contextlib
import itertools
import os
import threading
import time

from tests.support.dataplane.process import cpus_for

from .cases import SMALL_MTU, Change

CHANGES_PER_SECOND = 100


def _change(ours, number):
    if ours.case.change is Change.PATHS:
        ours.network.set_peer(ours.peers[number % len(ours.peers)], datagram_mtu=SMALL_MTU)
        return
    # A host gets a route of its own, and then loses it again.
    host = ours.case.tables.peer_address(4, number // 2 % len(ours.peers))
    if number % 2:
        ours.network.call("UpdateRoutes", remove=[f"{host}/32"])
    else:
        ours.network.set_routes({"to": f"{host}/32", "link": "ib0", "via": str(host)})


@contextlib.contextmanager
def changing(ours):
    is_over, start, made = threading.Event(), time.perf_counter(), []

    def run():
        os.sched_setaffinity(0, cpus_for(1)[:1])
        for number in itertools.count():
            _change(ours, number)
            made.append(number)
            if is_over.wait(start + len(made) / CHANGES_PER_SECOND - time.perf_counter()):
                return

    thread = threading.Thread(target=run)
    thread.start()
    try:
        yield
    finally:
        is_over.set()
        thread.join()
    assert len(made) > 0.8 * CHANGES_PER_SECOND * (time.perf_counter() - start), "the changes fell behind"
