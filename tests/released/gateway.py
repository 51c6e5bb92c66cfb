"""Runs applianced and the dataplane inside a `machine`.

applianced uses its default paths, and the test sets its clock.
"""

import contextlib
import json
import os
import socket
import sys
import time
from pathlib import Path
from unittest.mock import patch

from tests.released import machine
from tests.released.programs import applianctl
from tests.support.stack import daemon
from tests.support.stack.services import PROCESSES, Services
from tests.support.system import eventually

RUN = Path("/run/appliance")
CONFIG = Path("/etc/appliance/config.yaml")


def call(method, **parameters):
    """Calls a method on the control socket as any other program would, without our client. Returns the whole reply."""
    with socket.socket(socket.AF_UNIX) as control:
        control.settimeout(60)
        control.connect(str(RUN / "control.sock"))
        control.sendall(json.dumps({"method": method, "parameters": parameters}).encode() + b"\0")
        reply = b""
        while not reply.endswith(b"\0"):
            more = control.recv(2**20)
            assert more, "applianced has hung up"
            reply += more
    return json.loads(reply[:-1])


def status():
    return applianctl("status", status=None)


def wait_until_up():
    eventually(lambda: all(link["state"] == "up" and not link["problems"] for link in applianctl("links")))


def _run_daemon(thread, now, environment):
    machine.join(thread)
    os.environ.update(environment)
    main, clock, shift = daemon.process.main, time.time, now - time.time() if now else 0

    def main_without_options():
        del sys.argv[1:]
        return main()

    with patch.object(daemon.process, "main", main_without_options), patch("time.time", lambda: clock() + shift):
        daemon.run(RUN, thread / "ns/net")


@contextlib.contextmanager
def booted(now=None, **environment):
    """Starts both services, and yields them once applianced has configured the dataplane.

    `now` is the time on applianced's clock when it starts.
    """
    services = Services(RUN, config="")
    try:
        services.daemon = PROCESSES.Process(target=_run_daemon, args=(machine.address(), now, environment))
        services.daemon.start()
        eventually(lambda: not services.daemon.is_alive() or "version" in status())
        eventually(lambda: status()["ready"])
        yield services
    finally:
        print(services.log()[-8000:])
        services.stop_daemon()
        services.dataplane.stop()
