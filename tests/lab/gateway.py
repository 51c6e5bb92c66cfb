"""The gateway as its administrator sees it: through applianctl."""

import json
from typing import Any

from .driver import Lab
from .machine import Machine
from .topology import Node
from .waiting import wait_until

CONFIG = "/etc/appliance/config.yaml"
SERVICES = "appliance-dataplane.service applianced.service"


class Gateway:
    def __init__(self, lab: Lab, guest: Machine | None = None) -> None:
        self.lab = lab
        self.guest = guest or lab.gateway
        self.first_config = (lab.share / f"{self.guest.name}.yaml").read_text()

    def ctl(self, arguments: str) -> Any:
        """Runs an applianctl command that must succeed."""
        return json.loads(self.guest.run(f"applianctl {arguments} --json"))

    def link(self, name: str) -> Any:
        [link] = (link for link in self.ctl("links") if link["name"] == name)
        return link

    def peer(self, host: Node) -> Any:
        [peer] = (peer for peer in self.ctl("peers") if int(peer["guid"], 16) == int(host.guid, 16))
        return peer

    def counted(self, name: str) -> int:
        """A counter or a gauge, whichever section it is in."""
        counters = self.ctl("counters")
        [value] = (counters[part][name] for part in ("drops", "events", "gauges", "control") if name in counters[part])
        return int(value)

    def status(self) -> Any:
        """Whatever its health."""
        return json.loads(self.guest.attempt("applianctl status --json").stdout)

    def complaints(self) -> str:
        status = self.status()
        return "\n".join(status.get("problems", []) + status.get("warnings", []))

    def wait_for_complaint(self, words: str) -> None:
        wait_until(lambda: words in self.complaints(), f'`applianctl status` to say "{words}"')

    def unit(self, name: str, key: str) -> str:
        return self.guest.run(f"systemctl show -P {key} {name}").strip()

    def hand_in(self, config: str) -> str:
        """Puts a config where the gateway can read it, and returns its path there."""
        (self.lab.share / "changed.yaml").write_text(config)
        return "/mnt/changed.yaml"

    def apply(self, config: str) -> None:
        self.ctl(f"config apply {self.hand_in(config)}")

    def saved_config(self) -> str:
        return self.guest.run(f"cat {CONFIG}")

    def restore_config(self) -> None:
        if self.saved_config() != self.first_config:
            self.apply(self.first_config)

    def wait_until_healthy(self) -> None:
        ready = 'applianctl status && [ -z "$(ip -6 address show tentative)" ]'
        wait_until(lambda: not self.guest.attempt(ready).status, "`applianctl status` to say ok", timeout=180)
