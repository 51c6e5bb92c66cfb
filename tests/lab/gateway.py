"""Lets a test operate the gateway as an administrator does, through applianctl and the control socket."""

import json
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from .driver import Lab
from .errors import LabError, NoDaemon
from .machine import Machine
from .paths import DEFAULT_CONFIG
from .topology import GATEWAY_INFINIBAND, Node, guid_at
from .waiting import wait_until

CONFIG = "/etc/appliance/config.yaml"
CONTROL_SOCKET = "/run/appliance/control.sock"
SERVICES = "appliance-dataplane.service applianced.service"


def balanced_config(switch_ports: Sequence[int]) -> str:
    """Returns the lab's usual config, with its InfiniBand link spread over the adapters at these switch ports."""
    ports = json.dumps([*map(guid_at, switch_ports)])
    return DEFAULT_CONFIG.read_text().replace(f'"{GATEWAY_INFINIBAND.guid}"', f"{ports}\n    bond: balance")


class Gateway:
    def __init__(self, lab: Lab, guest: Machine | None = None) -> None:
        self.lab = lab
        self.guest = guest or lab.gateway
        self.first_config = (lab.share / f"{self.guest.name}.yaml").read_text()

    def ctl(self, arguments: str) -> Any:
        """Runs an applianctl command that must succeed."""
        return json.loads(self.guest.run(f"applianctl {arguments} --json"))

    def ask(self, method: str, **parameters: object) -> Any:
        """Calls a method on the control socket, and raises an error if the call fails.

        This takes a tenth of the time of an applianctl command, so tests use it to poll.
        """
        request = {"method": f"appliance.control.{method}", "parameters": parameters}
        result = self.guest.request("varlink", CONTROL_SOCKET, request)
        if result.status:
            raise NoDaemon(f"{self.guest.name}: applianced did not answer {method}: {result.stderr}")
        reply = json.loads(result.stdout)
        if "error" in reply:
            is_bug = "internal error" in result.stdout
            trace = self.guest.run("journalctl -u applianced -p err -n 1 -o cat") if is_bug else ""
            raise LabError(f"{self.guest.name}: applianced refused {method}: {reply}\n{trace}")
        return reply["parameters"]["result"]

    def link(self, name: str) -> Any:
        [link] = (link for link in self.ask("ListLinks") if link["name"] == name)
        return link

    def peers(self, target: str | None = None) -> Any:
        return self.ask("ListPeers", target=target)

    def peer(self, host: Node) -> Any:
        [peer] = (peer for peer in self.peers() if int(peer["guid"], 16) == int(host.guid, 16))
        return peer

    def counters(self) -> Any:
        return self.ask("GetCounters")

    def counted(self, name: str) -> int:
        """Returns the value of a counter or a gauge, whichever section it is in."""
        counters = self.counters()
        [value] = (counters[part][name] for part in ("drops", "events", "gauges", "control") if name in counters[part])
        return int(value)

    def status(self) -> Any:
        """Returns the gateway's status. If applianced does not answer, the health is reported as "down"."""
        try:
            return self.ask("GetStatus")
        except NoDaemon as error:
            return {"health": "down", "problems": [str(error)], "warnings": [], "links": []}

    def complaints(self) -> str:
        status = self.status()
        return "\n".join(status["problems"] + status["warnings"])

    def wait_for_complaint(self, words: str) -> None:
        wait_until(lambda: words in self.complaints(), f'the status to say "{words}"')

    def wait_for_witness(self, host: Node) -> None:
        """Waits until the gateway expects this host to answer its probes."""
        command = f"grep -qF {host.guid if host.port else '02:00:00:00:00:05'} /run/appliance/witnesses.json"
        wait_until(lambda: not self.guest.attempt(command).status, f"{host} to be a witness")

    def unit(self, name: str, key: str) -> str:
        return self.guest.run(f"systemctl show -P {key} {name}").strip()

    def hand_in(self, config: str) -> str:
        """Puts a config where the gateway can read it, and returns its path there."""
        (self.lab.share / "changed.yaml").write_text(config)
        return "/mnt/changed.yaml"

    def apply(self, config: str) -> Any:
        return self.ask("ApplyConfig", text=config, file="changed.yaml")

    def saved_config(self) -> str:
        return self.guest.run(f"cat {CONFIG}")

    def restore_config(self) -> None:
        if self.saved_config() != self.first_config:
            self.apply(self.first_config)

    def restart_dataplane(self) -> None:
        """Restarts the dataplane, and waits until the gateway is healthy again.

        A busy applianced may report its old health before it notices the restart. So this first waits for it to open a
        session with the new dataplane.
        """
        before = self.counted("dataplane_sessions")
        self.guest.run("systemctl restart appliance-dataplane")

        def has_new_session() -> bool:
            with suppress(LabError):
                return self.counted("dataplane_sessions") > before
            return False

        wait_until(has_new_session, "applianced to find the new dataplane")
        self.wait_until_healthy()

    def wait_until_healthy(self) -> None:
        def is_ready() -> bool:
            return self.status()["health"] in {"ok", "standby"} and not self.guest.run("ip -6 address show tentative")

        wait_until(is_ready, "the status to be ok", timeout=180)
