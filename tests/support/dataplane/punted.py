"""Sets up the real Linux behind the dataplane's twins, with the nftables rules that applianced builds from a config."""

import asyncio
import contextlib
import os
import socket
import subprocess
from collections import Counter

from appliance.config.reader import read_config
from appliance.core.errors import Refused
from appliance.features.netfilter.enforcer import Enforcer
from appliance.features.netfilter.ruleset import Ruleset
from appliance.features.netfilter.stale_flows import CHECKED_NAT, end_stale_flows
from appliance.linux import sysctl
from appliance.policy.routes import Route, RouteType
from appliance.runtime import dataplane as session
from tests.support.dataplane.network import TWIN_MAC
from tests.support.dataplane.process import ip_batch

LINKS = """
version: 1
ethernet:
  eth0: {port: eno1, addresses: [%s]}
infiniband:
  ib0: {addresses: [%s]}
"""


class Linux:
    def __init__(self, dataplane, network, ethernet_addresses, infiniband_addresses):
        self._dataplane = dataplane
        self._links = LINKS % tuple(
            ", ".join(f'"{each}"' for each in own) for own in (ethernet_addresses, infiniband_addresses)
        )
        for twin, mac, addresses in ("eth0", network.mac, ethernet_addresses), ("ib0", TWIN_MAC, infiniband_addresses):
            with self.entered():
                sysctl.prepare_twin(twin)
                # Multicast and ARP are off, so that Linux sends no packets of its own.
                quiet = f"link set {twin} address {mac} multicast off arp off"
                own = (f"address replace {each} dev {twin}" + " nodad" * (":" in each) for each in addresses)
                ip_batch([quiet, *own])

    @contextlib.contextmanager
    def entered(self):
        with open("/proc/thread-self/ns/net") as outside, open(f"/proc/{self._dataplane.process.pid}/ns/net") as inside:  # noqa: PTH123
            os.setns(inside, os.CLONE_NEWNET)
            try:
                yield
            finally:
                os.setns(outside, os.CLONE_NEWNET)

    def run(self, command):
        with self.entered():
            return subprocess.check_output(command, shell=True, text=True)

    def add_neighbours(self, twin, addresses, mac):
        with self.entered():
            ip_batch(f"neighbour replace {address} lladdr {mac} dev {twin}" for address in addresses)

    def apply(self, sections, reverse_path="off"):
        """Puts these sections of a config into force, as an applianced that has just started would."""

        async def put_in_force():
            directory = self._dataplane.path.parent
            async with session.connect(self._dataplane.path, Counter()) as connected:
                saved_state = (await connected.call("GetState"))["netfilter_state"]
                enforcer = Enforcer(Ruleset(Counter(), directory), connected, saved_state)
                await enforcer.begin(config)
                await enforcer.follow({name: socket.if_nametoindex(name) for name in ("eth0", "ib0")})
                await enforcer.finish(config)
            subnets = [(own.network, link.name) for link in config.links for own in link.addresses]
            routes = {subnet: Route(subnet, RouteType.FORWARD, name) for subnet, name in subnets}
            end_stale_flows(config, {None: routes}, {}, directory / CHECKED_NAT)
            if enforcer.failure:
                raise Refused(enforcer.failure)

        config = read_config(self._links.replace("eno1", f"eno1, reverse_path: {reverse_path}") + sections, "test")
        with self.entered():
            asyncio.run(put_in_force())
