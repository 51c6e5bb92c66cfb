"""Runs the shipped relay of sessions in network namespaces.

A bridge stands in for WireGuard, which not every kernel has. The lab tests the real tunnel.
"""

import contextlib
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from appliance.core.locations import SESSIONS_INTERFACE
from appliance.features.netfilter.marks import FORWARDED
from appliance.features.redundancy.sessions import exchange, relay
from appliance.features.redundancy.sessions.exchange import Plan
from appliance.features.redundancy.sessions.keys import Keys
from appliance.features.redundancy.sessions.tunnel import Tunnel
from tests.support.polling import pauses

KEYS = Keys("5e" * 32)
VIRTUAL = "192.0.2.1"
MARK = FORWARDED | 7  # Only a flow that the gateway has forwarded is carried.
_AS_IN_THE_UNIT = "setpriv", "--bounding-set=-all,+net_admin,+net_bind_service,+dac_override"
_THIS_NETWORK = "/proc/thread-self/ns/net"


class OpenTunnel(Tunnel):
    def create(self, identity):
        address = f"{self._keys.address(identity)}/64"
        subprocess.run(["ip", "address", "replace", address, "dev", SESSIONS_INTERFACE, "nodad"], check=True)

    def admit(self, *_):
        pass

    aim = dismiss = admit


def wait_for(condition, what):
    waited = pauses(0.002, 0.05)
    while not (result := condition()):
        assert next(waited) < 60, f"timed out waiting for {what}"
    return result


class Namespace:
    def __init__(self, is_new=True):
        with self._returning():
            if is_new:
                os.unshare(os.CLONE_NEWNET)
            self.handle = os.open(_THIS_NETWORK, os.O_RDONLY)

    @contextlib.contextmanager
    def _returning(self):
        with Path(_THIS_NETWORK).open() as outside:
            try:
                yield
            finally:
                os.setns(outside, os.CLONE_NEWNET)

    @contextlib.contextmanager
    def entered(self):
        with self._returning():
            os.setns(self.handle, os.CLONE_NEWNET)
            yield

    def sh(self, command):
        with self.entered():
            done = subprocess.run(command, shell=True, capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stderr
        return done.stdout


class Member(Namespace):
    """One gateway of a group, as far as sessions are concerned."""

    def __init__(self, directory, is_new):
        super().__init__(is_new)
        self.directory = directory
        self._process = None

    def start(self):
        with self.entered():
            command = [*_AS_IN_THE_UNIT, sys.executable, "-m", __name__, self.directory]
            self._process = subprocess.Popen(command, cwd=Path(__file__).parents[2], start_new_session=True)

    def stop(self):
        if self._process:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()
            self._process = None
            (self.directory / exchange.REPORT).unlink(missing_ok=True)

    def be_master(self, is_master=True):
        self.sh(f"ip address {'add' if is_master else 'del'} {VIRTUAL}/32 dev lo")

    def count(self):
        with self.entered():
            return int(Path("/proc/sys/net/netfilter/nf_conntrack_count").read_text())

    def wait_until_confirmed(self, partners):
        """Waits until this many partners have confirmed all the flows that this master has now."""
        began = time.monotonic()

        def is_confirmed():
            report = exchange.read_report(self.directory)
            return report and sum(each.confirmed >= began for each in report.partners.values()) == partners

        wait_for(is_confirmed, "the partners to confirm")


class Group:
    def __init__(self, stack):
        self._stack = stack
        self._switch = Namespace()
        stack.callback(os.close, self._switch.handle)
        self._switch.sh("ip link add switch up type bridge mcast_snooping 0")

    def plug_in(self, directory, is_new=False):
        """Returns a member whose files are in that directory. By default it is in the caller's namespace."""
        member = Member(directory, is_new)
        self._stack.callback(os.close, member.handle)
        self._stack.callback(member.stop)
        port, far_end = f"port{member.handle}", f"{SESSIONS_INTERFACE} netns /proc/{os.getpid()}/fd/{member.handle}"
        self._switch.sh(f"ip link add {port} up master switch type veth peer name {far_end}")
        member.sh(f"ip link set lo up && ip link set {SESSIONS_INTERFACE} mtu 1400 up")
        # The listing loads conntrack, whose setting is then the one that applianced would give it.
        member.sh("conntrack -L && sysctl net.netfilter.nf_conntrack_events=1")
        return member

    def add(self, identity, partners, keys=KEYS):
        """Returns a member in a namespace of its own, with the files that applianced would write."""
        member = self.plug_in(Path(self._stack.enter_context(tempfile.TemporaryDirectory())), is_new=True)
        (member.directory / exchange.PLAN).write_text(Plan(keys.root, identity, [VIRTUAL]).encode())
        exchange.write_partners(member.directory, {each: [each] for each in partners if each != identity})
        return member

    def of(self, size):
        identities = [f"192.0.2.{2 + number}" for number in range(size)]
        return [self.add(each, identities) for each in identities]

    def cut(self, member, is_cut=True):
        self._switch.sh(f"ip link set port{member.handle} {'nomaster' if is_cut else 'master switch'}")


@contextlib.contextmanager
def group():
    with contextlib.ExitStack() as stack:
        yield Group(stack)


if __name__ == "__main__":
    relay.main(Path(sys.argv[1]), OpenTunnel)
