"""Holds applianced's access to the machine, and the state that outlasts a session with the dataplane."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from ipaddress import ip_interface
from itertools import count
from pathlib import Path
from random import getrandbits

from appliance.config.leases import read_lease
from appliance.config.model import Config
from appliance.config.store import IncludedFiles
from appliance.core.addresses import IPInterface
from appliance.core.locations import TAKEN_NICS
from appliance.fabric.sa.window import PortRequests
from appliance.hardware.nics import Nics
from appliance.linux.kernel import Kernel
from appliance.linux.memberships import Memberships
from appliance.linux.mirror import NeighbourKey
from appliance.policy.addresses import balanced_on, pools_by_link
from appliance.runtime.counters import COUNTERS
from appliance.runtime.inquiries import Inquiries
from appliance.runtime.mads import Mads
from appliance.runtime.pairing import Pairing
from appliance.runtime.ports import Ports


class Runtime:
    def __init__(self, run_directory: Path, sysfs: Path = Path("/sys")) -> None:
        self.run_directory = run_directory
        self.sysfs = sysfs
        self.counters: Counter[str] = Counter()
        self.counter_descriptions: dict[str, str] = {}
        self.declare_counters(COUNTERS)
        self.kernel = Kernel()
        self.nics = Nics(sysfs, run_directory / TAKEN_NICS)
        self.ports = Ports()
        # This holds the size of UD receive ring that each InfiniBand link gets when it is next opened.
        self.receive_rings: dict[str, int] = {}
        self.workers_by_node: dict[int | None, list[int]] = {}  # A port's hosts go to the workers of its NUMA node.
        self.mads = Mads(self.counters)
        self.tids: Iterator[int] = count(getrandbits(31))  # the transaction IDs of MADs
        self.sa_requests: defaultdict[int, PortRequests] = defaultdict(PortRequests)  # by the port's GUID
        self.memberships = Memberships()
        self.inquiries = Inquiries(self.mads, self.tids)
        self.pairing = Pairing()
        self.included_files = IncludedFiles()  # replaced whenever a whole config is applied
        self.link_news = asyncio.Event()  # set when a link's state, addresses or config may have changed
        # These are the addresses that we have put on each twin, and so may remove again.
        self.own_addresses: defaultdict[str, set[IPInterface]] = defaultdict(set)
        # These routers do not answer. They are kept here because Linux forgets that while the dataplane restarts.
        self.silent_routers: set[NeighbourKey] = set()
        # These peers, by link and GUID, are offered connected mode although their link is not, at these addresses.
        self.offered_hosts: dict[tuple[str, int], set[NeighbourKey]] = {}

    def declare_counters(self, descriptions: Mapping[str, str]) -> None:
        self.counter_descriptions |= descriptions
        self.counters.update(dict.fromkeys(descriptions, 0))

    def inherit_addresses(self, config: Config) -> None:
        """Counts as ours the addresses that an earlier applianced, running this config, may have put on the twins."""
        pools = pools_by_link(config.pools)
        for link in config.twinned:
            leases = (read_lease(self.run_directory, link.name, suffix) for suffix in ("lease", "former"))
            own = (
                *link.addresses,
                *config.pool_on(link.name, pools[link.name]),
                *(each.address for each in leases if each),
            )
            self.own_addresses[link.name].update(own, map(ip_interface, balanced_on(config, link.name)))

    def close(self) -> None:
        self.mads.close_all_but(())
        self.kernel.close()
