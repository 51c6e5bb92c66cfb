"""Runs applianced as shipped, except that a simulated subnet manager and CM peers replace its MAD device."""

import json
import os
import sys
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

from appliance.core.addresses import Gid
from appliance.daemon import process
from appliance.fabric.port import PortState
from appliance.runtime.runtime import Runtime
from tests.support.daemon.fabric import Administrator, further_port, gid, guid, path_to
from tests.support.daemon.stand_ins import Fabric
from tests.support.stack import mutants

UNPLUGGED, PORT_COUNT, MANAGER_SILENT = "infiniband-unplugged", "infiniband-ports", "manager-silent"
FIRST_PORT = "first-port"  # This file may give the number of the first adapter, so that gateways have different GUIDs.
PKEYS = (0xFFFF, *range(0x8001, 0x8200))  # Every port is in enough partitions for the most links.
DESCRIPTIONS = "descriptions.json"  # This file may give the node description for each LID.


class Paths(dict):
    """Makes up each path on request, because a table of them would count toward the daemon's memory use."""

    def get(self, wanted, _default):
        return path_to(int(wanted) - int(gid(0)))


class Descriptions(dict):
    def get(self, wanted, _default):
        return b"node%d" % (wanted - guid(0))


class Manager(Administrator):
    """Simulates a subnet manager on which every partition exists, and every multicast group has a listener."""

    def __init__(self, directory):
        super().__init__(paths=Paths(), descriptions=Descriptions())
        self._directory = directory

    def answer(self, mad):
        return None if (self._directory / MANAGER_SILENT).exists() else super().answer(mad)

    def _member(self, method, asked):
        pkey = int.from_bytes(asked.mgid.packed[4:6]) or asked.pkey
        broadcast = Gid(f"ff12:401b:{pkey:x}::ffff:ffff")
        self.broadcast = replace(self.broadcast, mgid=broadcast, pkey=pkey, mlid=0xC000 + (pkey + 1) % 16)
        self.mlids.setdefault(asked.mgid, 0xC100 + len(self.mlids))
        return super()._member(method, asked)


def main(directory):
    def read_ports():
        count = int((directory / PORT_COUNT).read_text()) if (directory / PORT_COUNT).exists() else 1
        first = int((directory / FIRST_PORT).read_text()) if (directory / FIRST_PORT).exists() else 0
        return [
            further_port(first + number, device=f"memory{number}", state=state_of(number), pkeys=PKEYS)
            for number in range(count)
        ]

    def state_of(number):
        is_unplugged = any((directory / name).exists() for name in (UNPLUGGED, f"{UNPLUGGED}-{number}"))
        return PortState.DOWN if is_unplugged else PortState.ACTIVE

    def open_port(_):
        fabric = Fabric()
        fabric.administrator = Manager(directory)
        if (directory / DESCRIPTIONS).exists():
            texts = json.loads((directory / DESCRIPTIONS).read_text())
            fabric.administrator.descriptions = {guid(int(lid)): text.encode() for lid, text in texts.items()}
        return fabric

    if (directory / mutants.FILE).exists():
        for each in mutants.MUTANTS[(directory / mutants.FILE).read_text()]():
            each.start()
    sys.argv[1:] = ["--config", str(directory / "config.yaml"), "--run-directory", str(directory)]
    with (
        patch("appliance.fabric.discovery.read_ports", read_ports),
        patch("appliance.fabric.discovery.with_pkeys", lambda port: port),
        patch("appliance.hardware.nic_survey.Nic.device", "net_null0"),  # This is the in-memory Ethernet port.
        patch("appliance.runtime.mads.Umad", open_port),
        patch("appliance.daemon.process.Runtime", lambda run: Runtime(run, directory / "sys")),
    ):
        return process.main()


def run(directory, namespace):
    """Runs the daemon in this process, which must be a new one, and exits when the daemon ends.

    The daemon writes the other services' units, but nothing starts them.
    """
    with Path(namespace).open() as wanted:
        os.setns(wanted, os.CLONE_NEWNET)
    with (directory / "log").open("a") as log:
        for stream in sys.stdout, sys.stderr:
            os.dup2(log.fileno(), stream.fileno())
    os.environ["PATH"] = f"{directory / 'bin'}:{os.environ['PATH']}"
    sys.exit(main(directory))


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
