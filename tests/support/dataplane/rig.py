"""Starts the dataplane under sanitizers, with its wires and twins."""

import functools
import os
import subprocess
from pathlib import Path

from tests.support.dataplane.process import BUILD, Dataplane, create_twins, own_network
from tests.support.dataplane.wires import EthernetWire, InfinibandWire, Twin

TWINS = "eth0", "ib0", "eth1", "ib1", "br0"
FINDS_RACES = os.environ.get("SANITIZER") == "thread"


@functools.cache
def sanitized():
    """Returns the command that runs the sanitized dataplane, and the environment that it needs."""
    build, library = (
        (BUILD / "dataplane-races", "libtsan.so") if FINDS_RACES else (BUILD / "dataplane-sanitized", "libasan.so")
    )
    runtime = subprocess.check_output(["cc", f"-print-file-name={library}"], text=True).strip()
    return [build / "appliance-dataplane"], {
        "LD_PRELOAD": f"{runtime}:{build / 'libtest_devices.so'}",
        "TSAN_OPTIONS": f"suppressions={Path(__file__).with_name('races.txt')}",
    }


def start_rig(directory, workers, queues, *quirks, host=None, **variables):
    """Starts the dataplane, and returns it with its two wires and its twins.

    `host` is the command of a program to run instead, such as a fuzzer. That program contains the dataplane and the
    devices, and also gets the test's ends of both wires.
    """
    command, environment = (host, {}) if host else sanitized()
    environment = environment | dict.fromkeys(quirks, "1") | variables
    ethernet, infiniband = EthernetWire(queues), InfinibandWire()
    wires = {f"ETHERNET_WIRE_{number}": queue.far.fileno() for number, queue in enumerate(ethernet.queues)}
    wires["INFINIBAND_WIRE"] = infiniband.far.fileno()
    with own_network():
        create_twins(*TWINS)
        twins = {name: Twin(name) for name in TWINS}
        if host:
            wires |= {"NEAR_ETHERNET": ethernet.queues[0].near.fileno(), "NEAR_INFINIBAND": infiniband.near.fileno()}
        dataplane = Dataplane(command, directory, environment, wires, workers)
    return dataplane, ethernet, infiniband, twins
