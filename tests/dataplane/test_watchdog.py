"""What the dataplane tells systemd's watchdog."""

import signal
import socket
import time

from tests.support.dataplane.process import DEADLINE, Dataplane, own_network
from tests.support.dataplane.rig import sanitized

PULSE = b"WATCHDOG=1"


def test_a_main_loop_that_was_held_up_reports_at_its_next_turn(tmp_path):
    """A flood makes every turn long. The dataplane is alive then, and must not be killed."""
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(str(tmp_path / "notify"))
        systemd.settimeout(DEADLINE)
        command, environment = sanitized()
        environment = environment | {"NOTIFY_SOCKET": systemd.getsockname(), "WATCHDOG_USEC": "4000000"}
        with own_network():
            dataplane = Dataplane(command, tmp_path, environment, {}, workers=1)
        try:
            while systemd.recv(100) != PULSE:
                pass
            dataplane.process.send_signal(signal.SIGSTOP)
            time.sleep(1.1)  # This is the fault, and not a wait for something.
            dataplane.process.send_signal(signal.SIGCONT)
            for _ in range(5):  # The main loop has a turn after each call.
                dataplane.call("GetState")
            systemd.setblocking(False)
            assert systemd.recv(100) == PULSE
        finally:
            assert dataplane.stop() == 0
