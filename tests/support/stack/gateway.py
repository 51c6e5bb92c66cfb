"""Lets a test give commands to a running gateway, cause faults, and see what becomes of each packet."""

import contextlib
import itertools
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

from appliance.core.errors import Refused
from tests.support.dataplane.process import BUILD, own_network
from tests.support.dataplane.wires import Kind
from tests.support.polling import pauses
from tests.support.stack.network import Network
from tests.support.stack.packets import SYN, TCP, parse
from tests.support.stack.services import Services

DEADLINE = 60
PORT_ACTIVE, PORT_ERROR = 9, 10
_SERIAL = b"serial "


def sh(command):
    done = subprocess.run(command, shell=True, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout


def serial_of(packet):
    """Returns the serial number that a test wrote into the packet, or into the packet that an ICMP error quotes."""
    payload = parse(packet.payload, is_whole=False).payload if packet.is_error else packet.payload
    return int(payload[len(_SERIAL) : len(_SERIAL) + 8]) if payload.startswith(_SERIAL) else None


class Gateway(Services):
    def __init__(self, directory, config):
        super().__init__(directory, config)
        self.network = Network(self)
        self.host = self.network.host
        self._serials = itertools.count(1)
        self._forbidden = {}  # This holds the packets that must never arrive, by serial number.
        # `_found` holds the arrivals by serial number, and `_read` counts how many have been filed there.
        self._found, self._read = {}, 0

    def close(self):
        self.stop_daemon()
        status = self.dataplane.stop()
        self.network.close()
        assert status == 0
        self._look()

    # Waiting

    def wait_for(self, condition, what):
        waited = pauses(0.002, 0.25)
        while not (result := condition()):
            self._look()
            assert not self.daemon or self.daemon.is_alive(), "applianced has ended"
            assert next(waited) < DEADLINE, f"timed out waiting for {what}; drops: {self.drops()}"
        return result

    def wait_until_up(self):
        """Waits until every link whose cable is plugged in is up, and the dataplane has its routes."""

        def is_up():
            with contextlib.suppress(Refused):
                status = self.status()
                return status["ready"] and all(
                    link["state"] == "up"
                    and not any(each.startswith(("listening", "joining")) for each in link["problems"])
                    for link in status["links"]
                    if not (self.directory / f"{link['kind']}-unplugged").exists()
                )

        self.wait_for(is_up, "the links")
        self.network.find_links()

    # Commands

    def start(self):
        self.start_daemon()
        self.wait_until_up()

    def status(self):
        return self.ask("GetStatus")

    def is_ready(self):
        with contextlib.suppress(Refused):
            return self.status()["ready"]

    def apply(self, config, **order):
        result = self.ask("ApplyConfig", text=config, file="new.yaml", **order)
        self.wait_until_up()
        return result

    def run(self, *arguments):
        """Runs applianctl with these arguments."""
        program = [sys.executable, "-c", "import sys; from appliance.cli import main; sys.exit(main())"]
        command = [*program, "--socket", self.directory / "control.sock", *arguments]
        return subprocess.run(command, cwd=BUILD.parent, capture_output=True, text=True, check=False)

    def route_to(self, prefix):
        found = next((each for each in self.ask("ListRoutes") if each["to"] == prefix), None)
        self.ask("GetCounters")  # The dataplane answers this only after it has handled every earlier update.
        return found

    def wait_for_route(self, prefix, check=bool, **values):
        def find():
            route = self.route_to(prefix)
            return route if route and check(route) and values.items() <= route.items() else None

        return self.wait_for(find, f"the route to {prefix}")

    def drops(self):
        if self.daemon:
            found = self.ask("GetCounters")["drops"]
        else:
            from appliance.features.netfilter import losses  # This import is here because it takes seconds in a guest.

            found = self.dataplane.call("GetCounters")["drops"] | losses.at_twins(range(1000))
        return {name: count for name, count in found.items() if count}

    # Faults

    def restart_dataplane(self):
        sessions = self.ask("GetCounters")["control"]["dataplane_sessions"]
        self.dataplane.process.kill()
        self.dataplane.process.wait()
        self.start_dataplane()

        def has_noticed():
            with contextlib.suppress(Refused):
                return self.ask("GetCounters")["control"]["dataplane_sessions"] > sessions

        self.wait_for(has_noticed, "a session with the new dataplane")
        self.wait_until_up()

    def plug(self, kind, is_in):
        """Plugs in or pulls a cable, and waits for the gateway to notice. `kind` is "ethernet" or "infiniband"."""
        file = self.directory / f"{kind}-unplugged"
        file.unlink(missing_ok=True) if is_in else file.touch()
        if kind == "infiniband":
            self.infiniband.command(Kind.PORT_EVENT, value=PORT_ACTIVE if is_in else PORT_ERROR)
        state = "up" if is_in else "down"
        self.wait_for(lambda: all(x["state"] == state for x in self.ask("ListLinks") if x["kind"] == kind), "the cable")
        self.wait_until_up()

    # Packets

    def send(self, host, packet, to_all=False):
        """Writes a new serial number into the packet, sends it, and returns that number."""
        serial = next(self._serials)
        mark = _SERIAL + b"%08d" % serial
        if packet.is_error:
            quoted = parse(packet.payload, is_whole=False)
            packet = replace(packet, payload=bytes(replace(quoted, payload=mark)))
        else:
            packet = replace(packet, payload=mark + packet.payload)
        self.network.send(host, packet, to_all)
        return serial

    def arrivals(self, serial):
        """Returns each arrival of the packet with this serial number, and of any ICMP error that quotes it."""
        self._look()
        return self._found.get(serial, [])

    def passes(self, host, packet, to_all=False):
        """Sends the packet, asserts that it gets through, and returns where and in what form it arrived."""
        serial = self.send(host, packet, to_all)
        arrival = self.wait_for(lambda: self.arrivals(serial), f"{packet} to pass")[0]
        assert arrival.packet.is_error == packet.is_error, f"{packet} got {arrival.packet}; drops: {self.drops()}"
        return arrival

    def is_answered(self, host, packet):
        """Sends the packet, and returns the ICMP error that must come back to its sender."""
        serial = self.send(host, packet)
        [arrival] = self.wait_for(lambda: self.arrivals(serial), f"an error about {packet}")
        assert (arrival.host, arrival.packet.is_error) == (host, True), arrival
        return arrival.packet

    def is_dropped(self, host, packet, *counters, to_all=False):
        """Sends the packet, and waits for one of these drop counters to grow.

        The test fails if the packet arrives after all, however much later.
        """

        def count():
            drops = self.drops()
            return sum(drops.get(name, 0) for name in counters)

        before = count()
        self._forbidden[self.send(host, packet, to_all)] = packet
        self.wait_for(lambda: count() > before, f"{packet} to be dropped as {' or '.join(counters)}")

    def converse(self, near, far, packet):
        """Sends the packet from `near` and its answer from `far`. Returns the first packet as it arrived."""
        there = self.passes(near, packet)
        back = self.passes(far, there.packet.answer())
        assert (there.host, back.host) == (far, near)
        assert (back.packet.source, back.packet.destination) == (packet.destination, packet.source)
        if (packet.protocol, packet.flags) == (TCP, SYN):
            self.passes(near, back.packet.answer())
        return there.packet

    @contextlib.contextmanager
    def streaming(self, host, packet):
        """Sends copies of the packet throughout the block, each once the last has arrived. Fails if one is lost."""
        is_over = threading.Event()

        def has_arrived(serial):
            latest = (each.packet for each in self.network.arrivals[-20:])
            # An ICMP error that quotes the copy has its serial number too, but means that it was refused.
            return any(serial_of(each) == serial and each.is_error == packet.is_error for each in latest)

        def stream():
            """Returns whether every copy arrived."""
            while not is_over.is_set():
                serial, deadline = self.send(host, packet), time.monotonic() + DEADLINE / 4
                while not has_arrived(serial):
                    if time.monotonic() > deadline:
                        return False
                    time.sleep(0.001)
            return True

        self.passes(host, packet)
        with ThreadPoolExecutor() as threads:
            sending = threads.submit(stream)
            try:
                yield
            finally:
                is_over.set()
        assert sending.result(), f"{packet} was lost; drops: {self.drops()}"

    def _look(self):
        if self.network.failure:
            raise self.network.failure
        for arrival in self.network.arrivals[self._read :]:
            self._read += 1
            self._found.setdefault(serial := serial_of(arrival.packet), []).append(arrival)
            if (sent := self._forbidden.get(serial)) and arrival.packet.is_error == sent.is_error:
                raise AssertionError(f"{sent} is forbidden, and came out as {arrival}")


@contextlib.contextmanager
def running(config, prepare=lambda gateway: None):
    """Yields a gateway that has just started with that config, in a network namespace of its own."""
    with own_network(), tempfile.TemporaryDirectory() as directory:
        sh("ip link set lo up")
        gateway = Gateway(Path(directory), config)
        try:
            prepare(gateway)
            gateway.start()
            yield gateway
        finally:
            print(gateway.log()[-8000:])
            gateway.close()
