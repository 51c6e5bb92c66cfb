"""Runs two to four gateways, each with the real keepalived and a network namespace of its own, on one switch."""

import contextlib
import os
import signal
import subprocess
import tempfile
from ipaddress import ip_address
from pathlib import Path

from appliance.core.errors import Refused
from tests.support.daemon.fabric import further_port
from tests.support.dataplane.process import Varlink, own_network
from tests.support.polling import pauses
from tests.support.stack.gateway import DEADLINE, sh
from tests.support.stack.network import Segment
from tests.support.stack.services import Services
from tests.support.stack.switch import Switch


class Member(Services):
    """Create it in its network namespace."""

    def __init__(self, directory, config, number):
        directory.mkdir()
        (directory / "first-port").write_text(str(1 + number))
        self.number, self.lid = number, further_port(1 + number).lid
        self.is_on, self.is_frozen, self.mac = True, False, bytes(6)
        self.qpns = {}  # by segment
        self.cut = set()  # These segments pass nothing for this gateway, though its ports are up.
        self._namespace = os.open("/proc/thread-self/ns/net", os.O_RDONLY)
        self._keepalived, self._loaded = None, None
        sh("ip link set lo up")
        super().__init__(directory, config)
        self.start_daemon()

    def __repr__(self):
        return f"gateway {self.number}"

    def namespace(self):
        return f"/proc/{os.getpid()}/fd/{self._namespace}"

    @contextlib.contextmanager
    def inside(self):
        with own_network():
            os.setns(self._namespace, os.CLONE_NEWNET)
            yield

    def tend(self):
        """Does for keepalived what systemd would: starts it once it has a config, and reloads it after a change."""
        file, pid = self.directory / "appliance-keepalived.conf", self.directory / "keepalived"
        text = file.read_text() if self.is_on and file.exists() else self._loaded
        if text != self._loaded and not self._keepalived:
            options = [f"--{kind}={pid}.{kind}" for kind in ("pid", "vrrp_pid", "checkers_pid", "bfd_pid")]
            command = [
                "nice",
                "-n",
                "-15",
                "keepalived",
                "--dont-fork",
                "--log-console",
                "--no-syslog",
                "--vrrp",
                "--use-file",
                file,
            ]
            with self.inside(), (self.directory / "log").open("a") as log:
                self._keepalived = subprocess.Popen([*command, *options], stderr=log, start_new_session=True)
            self._loaded = text
        elif text != self._loaded and "Startup complete" in self.log():
            self._keepalived.send_signal(signal.SIGHUP)
            self._loaded = text

    def is_cut_off(self, segment):
        is_dead = (self.directory / "ethernet-unplugged").exists() if segment.is_ethernet else self.is_frozen
        return is_dead or segment in self.cut

    def segment_of(self, qpn):
        """Returns the partition of the link that has this QPN, or None if that link has gone."""
        if qpn not in self.qpns.values():
            connection = Varlink(self.dataplane.path)
            with connection.socket:
                state = connection.ask("GetState", {})
            pkeys = {each["link"]: int.from_bytes(ip_address(each["mgid"]).packed[4:6]) for each in state["groups"]}
            links = (each for each in state["links"] if each["name"] in pkeys)
            self.qpns = {Segment(False, pkeys[each["name"]]): each["ports"][0]["qpn"] for each in links}
        return next((segment for segment, own in self.qpns.items() if own == qpn), None)

    def plug_ethernet(self, is_in):
        file = self.directory / "ethernet-unplugged"
        file.unlink(missing_ok=True) if is_in else file.touch()

    def freeze_infiniband(self, is_frozen):
        """A frozen port is up, but passes nothing, not even to the subnet manager."""
        file, self.is_frozen = self.directory / "manager-silent", is_frozen
        file.touch() if is_frozen else file.unlink(missing_ok=True)

    def status(self):
        with contextlib.suppress(Refused):
            return self.ask("GetStatus")
        return {"health": "down", "problems": [], "warnings": [], "redundancy": [{"role": None, "shares": None}]}

    def group(self):
        return self.status()["redundancy"][0]

    def addresses(self):
        with self.inside():
            return sh("ip -oneline address | sed '/ lo /d'")

    def apply(self, config):
        return self.ask("ApplyConfig", text=config, file="new.yaml")

    def power_off(self):
        self.is_on = False
        if self._keepalived:
            os.killpg(self._keepalived.pid, signal.SIGKILL)
            self._keepalived.wait()
            self._keepalived = None
        self.stop_daemon()

    def close(self):
        self.power_off()
        status = self.dataplane.stop()
        os.close(self._namespace)
        assert status == 0


class Group:
    def __init__(self, members, switch):
        self.members, self.switch = members, switch

    def wait_for(self, condition, what):
        waited = pauses(0.01, 0.2)
        while not (result := condition()):
            for member in self.members:
                member.tend()
            if self.switch.failure:
                raise self.switch.failure
            assert next(waited) < DEADLINE, f"timed out waiting for {what}: {self.describe()}"
        return result

    def describe(self):
        states = (each.status() for each in self.members)
        return [
            (x["redundancy"][0]["role"], x["redundancy"][0]["shares"], x["problems"], x["warnings"]) for x in states
        ]

    def wait_for_roles(self, *roles):
        self.wait_for(lambda: tuple(each.group()["role"] for each in self.members) == roles, f"the roles {roles}")

    def wait_until_quiet(self):
        def is_quiet(status):
            return status["health"] in {"ok", "standby"} and not any("redundancy" in x for x in status["warnings"])

        self.wait_for(lambda: all(is_quiet(each.status()) for each in self.members), "all to be healthy")


@contextlib.contextmanager
def running_group(configs):
    with tempfile.TemporaryDirectory() as directory, contextlib.ExitStack() as stack:
        members = []
        for number, config in enumerate(configs):
            with own_network():
                members.append(member := Member(Path(directory) / str(number), config, number))
            stack.callback(member.close)
            stack.callback(lambda member=member: print(member, member.log()[-6000:], sep="\n"))
        yield Group(members, stack.enter_context(contextlib.closing(Switch(members))))
