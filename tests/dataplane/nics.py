"""Starts a dataplane of its own for a test, whose in-memory NIC has the habits of a real one."""

import contextlib
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.support.dataplane.gateway import Gateway
from tests.support.dataplane.packets import HOST, after_a_hop, ip, udp
from tests.support.dataplane.process import Varlink, wait_for
from tests.support.dataplane.rig import start_rig

# A packet from this address goes back out of eth0, so it needs nothing but the worker that receives it.
LONE = udp(ip(4, "192.0.2.77", HOST[4]))


@contextlib.contextmanager
def gateway_with(directory, shape, **habits):
    rig = start_rig(directory, *shape, **habits)
    try:
        gateway = Gateway(*rig)
        yield gateway
        gateway.dismantle()
    finally:
        status = rig[0].stop()
    assert status == 0


@contextlib.contextmanager
def port_starting(directory):
    """Adds the link eth1, whose port takes until the end of the block to start.

    Meanwhile the main thread answers no call, and does not wake the workers as it otherwise does each second.
    """
    fifo = directory / "ethernet-starting"
    os.mkfifo(fifo)
    link = {"name": "eth1", "kind": "ethernet", "device": "net_null_bare,no-rx=1"}
    with ThreadPoolExecutor(1) as background:
        added = background.submit(Varlink(directory / "dataplane.sock").ask, "AddLink", link)
        with fifo.open("w"):
            fifo.unlink()
            yield
    assert added.result()["link"]["name"] == "eth1"


def wait_until_asleep(gateway):
    tasks = [each.parent for each in Path(f"/proc/{gateway.process.pid}/task").glob("*/comm")]
    workers = [task for task in tasks if (task / "comm").read_text().startswith("worker-")]
    assert workers
    for worker in workers:
        wait_for(lambda stat=worker / "stat": stat.read_text().split()[2] == "S", "a worker to sleep")


def passes_alone(gateway, queue):
    """Sends one frame and waits for it to come back, without any call that would wake a worker."""
    gateway.ethernet.send([gateway.frame(LONE)], queue=queue)
    return gateway.ethernet.queues[0].near.recv(2000)[14:] == after_a_hop(LONE)
