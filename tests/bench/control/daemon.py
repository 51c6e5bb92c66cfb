"""applianced as shipped, in a process of its own, with a simulated SA and CM peers in place of its MAD device."""

import sys
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

from appliance.daemon import process
from appliance.daemon.host import Host
from tests.unit.fabric import PORT, gid, path_to
from tests.unit.stand_ins import Fabric


class Paths(dict):
    """Made up when asked for, so that the SA's table does not count as the daemon's memory."""

    def get(self, wanted, _default):
        return path_to(int(wanted) - int(gid(0)))


def main(directory):
    fabric = Fabric()
    fabric.administrator.paths = Paths()
    sys.argv[1:] = ["--config", str(directory / "config.yaml"), "--run-directory", str(directory)]
    with (
        patch("appliance.fabric.discovery.read_ports", lambda: [replace(PORT, device="memory0")]),
        patch("appliance.linux.nic_survey.Nic.device", "net_null0"),  # the in-memory port
        patch("appliance.daemon.mads.Umad", lambda _: fabric),
        patch("appliance.daemon.process.Host", lambda run: Host(run, directory / "sys")),
    ):
        return process.main()


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
